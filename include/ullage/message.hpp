/// Messages to send, and those received. Include <ullage.hpp>.

#ifndef ULLAGE_MESSAGE_HPP
#define ULLAGE_MESSAGE_HPP

#include <functional>
#include <iterator>
#include <map>

#include "common.hpp"

namespace ullage {

/// A message to send. ullage_message_t describes the fields; empty or zero means "none".
struct OutgoingMessage {
    OutgoingMessage(std::string to_topic, std::string bytes) : topic(std::move(to_topic)), body(std::move(bytes)) {}

    std::string topic, body, tags, keys, sharding_key;
    std::map<std::string, std::string> properties;
    std::optional<std::string> broker;
    int32_t queue_id = 0;
    /// What it throws leaves the send, and nothing is sent.
    std::function<size_t(const std::vector<Queue> &)> choose_queue;
    Duration delay{};
    int64_t deliver_at_ms = 0;
    uint32_t delay_level = 0;
    int32_t flag = 0;
    /// Set by Message::copy_to.
    std::string copy_of;
};

/// A view of one message. Like the text that it returns, it must not be used once its batch is gone.
class Message {
public:
    Token token() const noexcept { return ullage_batch_token(batch_, index_); }
    std::string_view body() const noexcept { return detail::view(ullage_batch_body(batch_, index_)); }
    std::string_view topic() const noexcept { return detail::view(ullage_batch_topic(batch_, index_)); }
    std::string_view tags() const noexcept { return detail::view(ullage_batch_tags(batch_, index_)); }
    std::string_view keys() const noexcept { return detail::view(ullage_batch_keys(batch_, index_)); }
    std::string_view id() const noexcept { return detail::view(ullage_batch_id(batch_, index_)); }
    int64_t offset() const noexcept { return ullage_batch_offset(batch_, index_); }
    uint32_t attempt() const noexcept { return ullage_batch_attempt(batch_, index_); }
    int32_t flag() const noexcept { return ullage_batch_flag(batch_, index_); }
    int64_t born_ms() const noexcept { return ullage_batch_born_ms(batch_, index_); }
    int64_t stored_ms() const noexcept { return ullage_batch_stored_ms(batch_, index_); }
    std::string_view sharding_key() const noexcept { return detail::view(ullage_batch_sharding_key(batch_, index_)); }
    std::string_view offset_id() const noexcept { return detail::view(ullage_batch_offset_id(batch_, index_)); }
    std::string_view born_host() const noexcept { return detail::view(ullage_batch_born_host(batch_, index_)); }
    std::string_view store_host() const noexcept { return detail::view(ullage_batch_store_host(batch_, index_)); }
    size_t stored_size() const noexcept { return ullage_batch_stored_size(batch_, index_); }

    Queue queue() const {
        return {std::string(detail::view(ullage_batch_queue_topic(batch_, index_))),
                std::string(detail::view(ullage_batch_broker(batch_, index_))),
                ullage_batch_queue_id(batch_, index_)};
    }
    std::string_view property(const std::string &name) const {
        return detail::view(ullage_batch_property(batch_, index_, detail::pass(name)));
    }
    std::map<std::string_view, std::string_view> properties() const {
        std::map<std::string_view, std::string_view> all;
        ullage_view_t name, value;
        for (size_t at = 0; ullage_batch_property_at(batch_, index_, at, &name, &value); at++) {
            all[detail::view(name)] = detail::view(value);
        }
        return all;
    }
    /// Those that its sender chose, which can be given to a send.
    std::map<std::string, std::string> user_properties() const {
        std::map<std::string, std::string> chosen;
        for (const auto &[name, value] : properties()) {
            if (ullage_property_is_users(name.data(), name.size())) chosen.emplace(name, value);
        }
        return chosen;
    }
    /// The copy owns its bytes. What is set on it replaces what it has copied.
    OutgoingMessage copy_to(std::string topic) const {
        ullage_message_t raw{};
        raw.struct_size = sizeof raw;
        detail::call(ullage_batch_copy_to, batch_, index_, &raw);
        OutgoingMessage copy(std::move(topic), {static_cast<const char *>(raw.body), raw.body_size});
        copy.flag = raw.flag;
        copy.copy_of.assign(raw.copy_of, raw.copy_of_size);
        return copy;
    }

    /// It replaces the batch's outcome, also after an exception. No other thread may use the batch meanwhile.
    void set_outcome(Outcome outcome, Duration delay = {}) const {
        detail::call(ullage_batch_set_outcome, batch_, index_, outcome, delay);
    }
    /// What `set_outcome` gave it, if anything, and with which delay.
    std::optional<Outcome> outcome() const noexcept {
        int32_t given;
        return ullage_batch_outcome(batch_, index_, &given, nullptr) ? std::optional(Outcome{given}) : std::nullopt;
    }
    Duration outcome_delay() const noexcept {
        int64_t delay_ms = 0;
        ullage_batch_outcome(batch_, index_, nullptr, &delay_ms);
        return Duration(delay_ms);
    }

private:
    friend class Batch;
    friend class Producer;
    friend struct Reply;
    Message(ullage_batch_t *batch, size_t index) noexcept : batch_(batch), index_(index) {}
    ullage_batch_t *batch_;
    size_t index_;
};

/// Messages that were delivered together. Destroying it settles nothing.
class Batch : public detail::Handle<ullage_batch_t, ullage_batch_free> {
public:
    class iterator {
    public:
        using iterator_category = std::input_iterator_tag;
        using difference_type = std::ptrdiff_t;
        using value_type = Message;
        using pointer = const Message *;
        using reference = Message;

        Message operator*() const noexcept { return at_; }
        const Message *operator->() const noexcept { return &at_; }
        iterator &operator++() noexcept { return ++at_.index_, *this; }
        iterator operator++(int) noexcept { return iterator({at_.batch_, at_.index_++}); }
        bool operator==(const iterator &other) const noexcept { return at_.index_ == other.at_.index_; }
        bool operator!=(const iterator &other) const noexcept { return !(*this == other); }
        iterator() noexcept : at_(nullptr, 0) {}

    private:
        friend class Batch;
        explicit iterator(Message at) noexcept : at_(at) {}
        Message at_;
    };

    /// Takes over a batch from C.
    explicit Batch(ullage_batch_t *batch = nullptr) noexcept : Handle(batch) {}

    size_t size() const noexcept { return ullage_batch_count(raw_.get()); }
    bool empty() const noexcept { return size() == 0; }
    iterator begin() const noexcept { return iterator({raw_.get(), 0}); }
    iterator end() const noexcept { return iterator({raw_.get(), size()}); }
    Message operator[](size_t index) const & noexcept { return {raw_.get(), index}; }
    /// The message would outlive its batch.
    Message operator[](size_t index) const && = delete;
};

/// The answer to a request.
struct Reply {
    /// Copies a batch of one from C.
    explicit Reply(const ullage_batch_t *batch) {
        const Message message(const_cast<ullage_batch_t *>(batch), 0);
        body = message.body();
        tags = message.tags();
        keys = message.keys();
        user_properties = message.user_properties();
        flag = message.flag();
    }

    std::string body, tags, keys;
    std::map<std::string, std::string> user_properties;
    int32_t flag = 0;
};

}  // namespace ullage

#endif
