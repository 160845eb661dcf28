// What the tests of the drop-in share. They reach the mock through ullage's own interface, and all else through theirs.

#include "../c/support.h"

#include <CErrorMessage.h>
#include <CProducer.h>
#include <CPullConsumer.h>
#include <CPushConsumer.h>

#define DONE(call) ((call) == OK ? (void)0 : (puts(GetLatestErrorMessage()), fflush(stdout), CHECK(!#call)))
#define REFUSED(call, status, words) CHECK((call) == (status) && strstr(GetLatestErrorMessage(), words))
#define EQUAL(left, right) (strcmp(left, right) == 0)

static inline CProducer *started(CProducer *producer) {
    DONE(SetProducerNameServerAddress(producer, ullage_mock_name_servers(mock)));
    DONE(SetProducerSendMsgTimeout(producer, PATIENCE_MS));
    DONE(StartProducer(producer));
    return producer;
}

static inline CMessage *new_order(const char *body) {
    CMessage *message = CreateMessage("orders");
    DONE(SetMessageBody(message, body));
    return message;
}

// The caller frees it.
static inline ullage_batch_t *sent_to(const char *topic) {
    ullage_batch_t *batch;
    OK(ullage_mock_sent(mock, topic, &batch, &error));
    return batch;
}

static inline const char *in_home(const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("HOME"), name);
    return path;
}
