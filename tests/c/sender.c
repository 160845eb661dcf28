// sender OPTIONS TOPIC FILE: sends a file of messages, each a line "TAG KEYS SIZE" and then its body.

#include "support.h"

static void check_results(void *user_data, const ullage_results_t *results) {
    for (size_t i = 0; i < ullage_results_count(results); i++) {
        error = (ullage_error_t *)ullage_results_error(results, i);
        CHECK(ullage_results_status(results, i) == ULLAGE_SEND_OK);
    }
    count_results(user_data, results);
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    context_t context = {0};
    ullage_config_t *config = ullage_config_new();
    OK(ullage_config_load(config, argv[1], strlen(argv[1]), &error));
    OK(ullage_producer_new(config, &context.producer, &error));
    ullage_config_free(config);
    OK(ullage_producer_on_results(context.producer, check_results, &context, NULL, &error));

    FILE *file = fopen(argv[3], "rb");
    CHECK(file != NULL);
    char tags[100], keys[100];
    ullage_message_t message = {.struct_size = sizeof message, .topic = argv[2], .tags = tags, .keys = keys};
    int count = 0;
    for (; fscanf(file, "%99s %99s %zu%*c", tags, keys, &message.body_size) == 3; count++) {
        char *body = malloc(message.body_size);
        CHECK(fread(body, 1, message.body_size, file) == message.body_size);
        message.body = body;
        OK(ullage_producer_send_async(context.producer, &message, 1, 0, PATIENCE_MS, &error));
        free(body);
    }
    fclose(file);
    end_producer(context.producer);
    CHECK(context.calls == count);
}
