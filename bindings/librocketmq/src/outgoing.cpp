#include "outgoing.hpp"

#include <charconv>

#include "host.hpp"

namespace dropin {
namespace {

// What std::hash gives for a string in 64-bit libstdc++, and so in the official library on Linux: MurmurHash64A.
uint64_t official_hash(std::string_view key) {
    constexpr uint64_t seed = 0xc70f6907, factor = 0xc6a4a7935bd1e995;
    const auto fold = [](uint64_t bits) { return bits ^ bits >> 47; };
    uint64_t hash = seed ^ key.size() * factor;
    for (size_t start = 0; start < key.size(); start += 8) {
        const std::string_view block = key.substr(start, 8);
        uint64_t word = 0;
        for (size_t i = 0; i < block.size(); i++) word |= uint64_t{static_cast<uint8_t>(block[i])} << 8 * i;
        hash = (hash ^ (block.size() == 8 ? fold(word * factor) * factor : word)) * factor;
    }
    return fold(fold(hash) * factor);
}

// A broker takes a delay that is not positive for none.
int64_t delay_in(const std::string &name, const std::string &value, int64_t unit = 1) {
    int64_t number = 0;
    const char *end = value.data() + value.size();
    const auto [stop, failure] = std::from_chars(value.data(), end, number);
    if (failure != std::errc() || stop != end || __builtin_mul_overflow(number, unit, &number)) {
        throw Error(ULLAGE_ERROR_INVALID_MESSAGE, "the property " + name + " must be a whole number");
    }
    return std::max<int64_t>(number, 0);
}

}  // namespace

Outgoing::Outgoing(CMessage &message) : message_(message) {
    raw_.struct_size = sizeof raw_;
    raw_.topic = message.topic.c_str();
    raw_.body = message.body.data();
    raw_.body_size = message.body.size();
    for (const auto &[name, value] : message.properties) {
        // A broker drops an empty one, and the core would refuse it.
        if (!name.empty() && !value.empty()) add_property(name, value);
    }
    raw_.properties = properties_.data();
    raw_.property_count = properties_.size() / 2;
}

void Outgoing::add_property(const std::string &name, const std::string &value) {
    if (name == "TAGS") {
        raw_.tags = value.c_str();
    } else if (name == "KEYS") {
        raw_.keys = value.c_str();
    } else if (name == "__SHARDINGKEY") {
        raw_.sharding_key = value.c_str();
    } else if (name == "DELAY") {
        raw_.delay_level = static_cast<uint32_t>(std::min<int64_t>(delay_in(name, value), INT32_MAX));
    } else if (name == "TIMER_DELAY_SEC") {
        raw_.delay_ms = delay_in(name, value, 1000);
    } else if (name == "TIMER_DELAY_MS") {
        raw_.delay_ms = delay_in(name, value);
    } else if (name == "TIMER_DELIVER_MS") {
        raw_.deliver_at_ms = delay_in(name, value);
    } else if (name != "UNIQ_KEY" && name != "__transactionId__") {
        // Each send gets those two anew.
        properties_.insert(properties_.end(), {name.c_str(), value.c_str()});
    }
}

Outgoing &Outgoing::select_with(QueueSelectorCallback selector, void *user_data) {
    if (!selector) return *this;
    selector_ = selector;
    selector_data_ = user_data;
    raw_.user_data = this;
    raw_.choose_queue = [](void *data, const ullage_queues_t *queues) {
        auto &self = *static_cast<Outgoing *>(data);
        const int count = static_cast<int>(ullage_queues_count(queues));
        // The core refuses an index that is out of range.
        return static_cast<size_t>(host::invoke(self.selector_, count, &self.message_, self.selector_data_));
    };
    return *this;
}

Outgoing &Outgoing::shard_by(const char *key) {
    raw_.sharding_key = key;
    raw_.user_data = const_cast<char *>(key);
    raw_.choose_queue = [](void *data, const ullage_queues_t *queues) -> size_t {
        return official_hash(static_cast<const char *>(data)) % std::max<size_t>(ullage_queues_count(queues), 1);
    };
    return *this;
}

}  // namespace dropin
