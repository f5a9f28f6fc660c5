// Clips the gradients of LibTorch tensors.
#include <torch/types.h>

#include <gradclip/gradclip.hpp>
#include <iostream>

int main() {
  const torch::Tensor weight = torch::randn({8, 4}, torch::requires_grad());
  const torch::Tensor bias = torch::randn({4}, torch::requires_grad());
  (torch::ones({2, 8}).matmul(weight) + bias).square().sum().backward();

  std::vector<gradclip::View> views;
  for (const torch::Tensor& parameter : {weight, bias}) {
    const torch::Tensor& gradient = parameter.grad();
    TORCH_CHECK(gradient.is_cpu() && gradient.is_non_overlapping_and_dense());
    views.push_back({gradient.data_ptr<float>(), gradient.numel(), gradclip::DType::float32});
  }
  const double before = gradclip::clip_norm(views, 0.01).norm;

  const auto after = torch::cat({weight.grad().flatten(), bias.grad()}).norm().item<double>();
  std::cout << "norm " << before << ", then " << after << '\n';
  return std::abs(after - 0.01) < 1e-6 ? 0 : 1;
}
