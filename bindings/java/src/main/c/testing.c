// Messages made by hand.
#include "glue.h"

METHOD(jbyteArray, messageNew, jbyteArray texts_bytes, jint property_count, jbyteArray body_bytes, jint queue_id,
       jlong offset, jint attempt, jint flag, jlong born_ms) {
    ullage_message_fields_t fields = {
        .struct_size = sizeof fields,
        .body_size = (*env)->GetArrayLength(env, body_bytes),
        .property_count = property_count,
        .offset = offset,
        .born_ms = born_ms,
        .queue_id = queue_id,
        .attempt = attempt,
        .flag = flag,
    };
    TEXT(texts);
    TEXT(body);
    SCOPED const char **properties = allocate(env, 2 * fields.property_count, sizeof *properties);
    if (!properties) return NULL;
    const char *next = texts;
    fields.topic = next_text(&next);
    fields.tags = next_text(&next);
    fields.keys = next_text(&next);
    fields.sharding_key = next_text(&next);
    fields.id = next_text(&next);
    fields.broker = next_text(&next);
    for (size_t at = 0; at < 2 * fields.property_count; at++) properties[at] = next_text(&next);
    fields.properties = properties;
    fields.body = body;

    ullage_batch_t *batch = NULL;
    CALL(ullage_batch_new, &fields, 1, &batch);
    jbyteArray table = java_batch(env, batch);
    ullage_batch_free(batch);
    return table;
}
