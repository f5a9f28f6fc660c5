// On Gloo one number travels several times faster than a message. Once a group's ranks have agreed
// on their settings for some calls in a row, they first add up one float64, whose error is bounded,
// so that it nearly always settles the same bits. A rank that needs more sends NaN, and all go on
// to the full message.
#pragma once

#include "engine/header.hpp"
#include "engine/tasks.hpp"

namespace gradclip {

enum class Shortcut : std::uint8_t { settled, needs_exact_pass, needs_message };

// For a call's first task, whose message is on the host and not yet combined. If `settled`, the
// message now holds the result.
Shortcut try_one_number(const Layout& layout, NormTask& task, const RankSettings& settings,
                        double loss_scale);

// Whether the task could not have gone as one number, whatever its gradients.
bool needs_message(const Layout& layout, const NormTask& task, double loss_scale);

// Whether this rank's last message over one of the layout's groups was for another layout.
bool is_new_to_its_groups(const Layout& layout);

// After a call's first task has gone as a message, of which `sent` was this rank's header.
void note_agreement(const Layout& layout, const NormTask& task, const Header& sent,
                    const RankSettings& settings);

}  // namespace gradclip
