// A program's message in the form that the core sends, with the choice of its queue.

#pragma once

#include "message.hpp"

namespace dropin {

// It points into the message and into itself.
class Outgoing {
public:
    explicit Outgoing(CMessage &message);
    Outgoing(const Outgoing &) = delete;
    Outgoing &operator=(const Outgoing &) = delete;

    // Without a selector it stays as it is.
    Outgoing &select_with(QueueSelectorCallback selector, void *user_data);
    Outgoing &shard_by(const char *key);

    const ullage_message_t *get() const { return &raw_; }

private:
    void add_property(const std::string &name, const std::string &value);

    CMessage &message_;
    ullage_message_t raw_{};
    std::vector<const char *> properties_;
    QueueSelectorCallback selector_ = nullptr;
    void *selector_data_ = nullptr;
};

}  // namespace dropin
