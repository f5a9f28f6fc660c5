// Passes with one result or one factor for each row.
#include "core/require.hpp"
#include "cpu/apply.hpp"
#include "cpu/preview.hpp"
#include "cpu/task_list.hpp"
#include "gradclip/cpu.hpp"

namespace gradclip {

void cpu::check_rows(std::span<const View> views, std::span<const Rows> rows,
                     std::int64_t entries) {
  require(rows.size() == views.size(), "rows needs one entry for each view");
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].size == 0) continue;
    require(rows[i].count > 0 && views[i].size % rows[i].count == 0,
            "a view does not divide into its rows");
    require(rows[i].first >= 0 && rows[i].first <= entries - rows[i].count,
            "a view's rows lie outside the array");
  }
}

void row_squares(std::span<const View> views, std::span<const Rows> rows, std::span<double> sums) {
  cpu::row_squares(views, rows, sums, /*preview=*/nullptr);
}

void cpu::row_squares(std::span<const View> views, std::span<const Rows> rows,
                      std::span<double> sums, const Preview* preview) {
  check_rows(views, rows, std::ssize(sums));
  const Kernels& set = kernels();
  // A row belongs to the task in which it starts.
  TaskList(views, rows).backwards([&](std::size_t i, const Slice& slice) {
    const std::int64_t length = views[i].size / rows[i].count;
    for (std::int64_t row = (slice.begin + length - 1) / length; row * length < slice.end; ++row) {
      double sum = 0;
      read_pieces(
          set, {slice.view, row * length, (row + 1) * length}, preview,
          [&](const Piece& piece) { sum += kernels_for(set, views[i]).sum_squares(piece); });
      sums[rows[i].first + row] = sum;
    }
  });
}

void scale_rows(std::span<const View> views, std::span<const Rows> rows,
                std::span<const double> factors) {
  cpu::check_rows(views, rows, std::ssize(factors));
  const cpu::Kernels& set = cpu::kernels();
  cpu::TaskList(views, rows).backwards([&](std::size_t i, const cpu::Slice& slice) {
    const std::int64_t length = views[i].size / rows[i].count;
    for (std::int64_t row = slice.begin / length; row * length < slice.end; ++row) {
      const double factor = factors[rows[i].first + row];
      if (factor == 1) continue;
      cpu::scale_slice(set,
                       {slice.view, std::max(slice.begin, row * length),
                        std::min(slice.end, (row + 1) * length)},
                       factor);
    }
  });
}

}  // namespace gradclip
