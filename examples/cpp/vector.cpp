#include <gradclip/gradclip.hpp>
#include <iostream>

int main() {
  std::vector<float> gradient = {3, 4};
  const gradclip::Verdict verdict = gradclip::clip_norm({gradclip::view(gradient)}, 1.0);
  std::cout << "norm " << verdict.norm << ", clipped to " << gradient[0] << ' ' << gradient[1]
            << '\n';
}
