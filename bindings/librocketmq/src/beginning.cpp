#include "beginning.hpp"

namespace dropin {

// The official library asks for the end. But a broker tells a new group to begin at 0 in a queue that still has its
// first message, if that is recent by a measure that no client can see.
const char *official_beginning(const Config &config, const std::vector<std::string> &topics) {
    try {
        const Owned<ullage_reader_t, ullage_reader_free> reader(
            output<ullage_reader_t *>(ullage_reader_new, config.native_handle()));
        for (const std::string &topic : topics) {
            for (const ullage::Queue &queue : ullage::detail::queues(ullage_reader_queues, reader, topic)) {
                const auto oldest =
                    output<int64_t>(ullage_reader_offset, reader, topic, queue.broker, queue.id, ULLAGE_SEEK_FIRST, 0);
                if (oldest == 0) return "first";
            }
        }
        return "last";
    } catch (const Error &) {
        // In doubt, repeat. The consumer reports what is wrong with the cluster.
        return "first";
    }
}

}  // namespace dropin
