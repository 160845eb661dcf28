#include "message.hpp"

using namespace dropin;

namespace {

// An offset id ends with the place in the commit log.
long long commit_log_offset_of(std::string_view offset_id) {
    constexpr size_t digits = 16;
    if (offset_id.size() < digits) return 0;
    return strtoll(std::string(offset_id.substr(offset_id.size() - digits)).c_str(), nullptr, 16);
}

std::string_view without_port(std::string_view host) {
    host = host.substr(0, host.rfind(':'));
    return !host.empty() && host.front() == '[' ? host.substr(1, host.size() - 2) : host;
}

template <class Change> int change(bool is_valid, Change apply) {
    return is_valid ? guarded(MALLOC_FAILED, apply) : null_argument();
}

const char *property_of(const CMessage *message, const char *name) {
    return message && name ? message->property(name) : nullptr;
}

}  // namespace

const char *CMessage::property(std::string_view name) const noexcept {
    const auto found = properties.find(name);
    return found == properties.end() ? "" : found->second.c_str();
}

CMessageExt::CMessageExt(const ullage_batch_t *batch, size_t index) {
    topic = view(ullage_batch_topic(batch, index));
    body = view(ullage_batch_body(batch, index));
    ullage_view_t name, value;
    for (size_t position = 0; ullage_batch_property_at(batch, index, position, &name, &value); position++) {
        properties[std::string(view(name))] = view(value);
    }
    id = view(ullage_batch_id(batch, index));
    born_host = without_port(view(ullage_batch_born_host(batch, index)));
    store_host = without_port(view(ullage_batch_store_host(batch, index)));
    queue_id = ullage_batch_queue_id(batch, index);
    reconsume_times = static_cast<int>(ullage_batch_attempt(batch, index)) - 1;
    stored_size = static_cast<int>(ullage_batch_stored_size(batch, index));
    born_ms = ullage_batch_born_ms(batch, index);
    stored_ms = ullage_batch_stored_ms(batch, index);
    offset = ullage_batch_offset(batch, index);
    commit_log_offset = commit_log_offset_of(view(ullage_batch_offset_id(batch, index)));
}

CMessage *CreateMessage(const char *topic) {
    std::unique_ptr<CMessage> message;
    const int status = guarded(MALLOC_FAILED, [&] {
        message = std::make_unique<CMessage>();
        message->topic = topic ? topic : "";
    });
    return status == OK ? message.release() : nullptr;
}

int DestroyMessage(CMessage *message) {
    return change(message, [&] { delete message; });
}

int SetMessageTopic(CMessage *message, const char *topic) {
    return change(message && topic, [&] { message->topic = topic; });
}

int SetMessageBody(CMessage *message, const char *text) {
    return change(message && text, [&] { message->body = text; });
}

int SetByteMessageBody(CMessage *message, const char *bytes, int size) {
    return change(message && bytes && size >= 0, [&] { message->body.assign(bytes, size); });
}

int SetMessageProperty(CMessage *message, const char *name, const char *value) {
    return change(message && name && value, [&] { message->properties[name] = value; });
}

int SetMessageTags(CMessage *message, const char *tag) { return SetMessageProperty(message, "TAGS", tag); }
int SetMessageKeys(CMessage *message, const char *keys) { return SetMessageProperty(message, "KEYS", keys); }

int SetDelayTimeLevel(CMessage *message, int level) {
    return SetMessageProperty(message, "DELAY", std::to_string(level).c_str());
}

const char *GetOriginMessageTopic(CMessage *message) { return message ? message->topic.c_str() : nullptr; }
const char *GetOriginMessageTags(CMessage *message) { return property_of(message, "TAGS"); }
const char *GetOriginMessageKeys(CMessage *message) { return property_of(message, "KEYS"); }
const char *GetOriginMessageBody(CMessage *message) { return message ? message->body.c_str() : nullptr; }
int GetOriginMessageBodyLength(CMessage *message) { return message ? static_cast<int>(message->body.size()) : 0; }
const char *GetOriginMessageProperty(CMessage *message, const char *name) { return property_of(message, name); }
int GetOriginDelayTimeLevel(CMessage *message) { return message ? atoi(message->property("DELAY")) : -1; }

CBatchMessage *CreateBatchMessage() { return new (std::nothrow) CBatchMessage; }

int DestroyBatchMessage(CBatchMessage *batch) {
    return change(batch, [&] { delete batch; });
}

int AddMessage(CBatchMessage *batch, CMessage *message) {
    return change(batch && message, [&] { batch->messages.push_back(*message); });
}

const char *GetMessageTopic(CMessageExt *message) { return GetOriginMessageTopic(message); }
const char *GetMessageTags(CMessageExt *message) { return GetOriginMessageTags(message); }
const char *GetMessageKeys(CMessageExt *message) { return GetOriginMessageKeys(message); }
const char *GetMessageBody(CMessageExt *message) { return GetOriginMessageBody(message); }
int GetMessageBodyLength(CMessageExt *message) { return GetOriginMessageBodyLength(message); }
const char *GetMessageProperty(CMessageExt *message, const char *name) { return property_of(message, name); }
const char *GetMessageId(CMessageExt *message) { return message ? message->id.c_str() : nullptr; }
const char *GetMessageBornHost(CMessageExt *message) { return message ? message->born_host.c_str() : nullptr; }
const char *GetMessageStoreHost(CMessageExt *message) { return message ? message->store_host.c_str() : nullptr; }

// Without a message, the official getters of numbers return the status.
int GetMessageQueueId(CMessageExt *message) { return message ? message->queue_id : null_argument(); }
int GetMessageReconsumeTimes(CMessageExt *message) { return message ? message->reconsume_times : null_argument(); }
int GetMessageStoreSize(CMessageExt *message) { return message ? message->stored_size : null_argument(); }
long long GetMessageBornTimestamp(CMessageExt *message) { return message ? message->born_ms : null_argument(); }
long long GetMessageStoreTimestamp(CMessageExt *message) { return message ? message->stored_ms : null_argument(); }
long long GetMessageQueueOffset(CMessageExt *message) { return message ? message->offset : null_argument(); }

int GetMessageDelayTimeLevel(CMessageExt *message) {
    return message ? GetOriginDelayTimeLevel(message) : null_argument();
}

long long GetMessageCommitLogOffset(CMessageExt *message) {
    return message ? message->commit_log_offset : null_argument();
}

long long GetMessagePreparedTransactionOffset(CMessageExt *message) { return message ? 0 : null_argument(); }
