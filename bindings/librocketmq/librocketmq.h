/* The C interface of Apache's RocketMQ client, as ullage implements it. docs/librocketmq.md says what differs.
 *
 * A function that returns int gives OK or another CStatus, and GetLatestErrorMessage then has the cause.
 * Text that a getter returns belongs to its object. Callbacks may block.
 */

#ifndef ULLAGE_LIBROCKETMQ_H
#define ULLAGE_LIBROCKETMQ_H

#ifdef __cplusplus
extern "C" {
#endif

#define ROCKETMQCLIENT_API
#define DEFAULT_SDK_VERSION "DefaultVersion"

/* Sizes of arrays, with their final zero byte. */
#define MAX_BROKER_NAME_ID_LENGTH 256
#define MAX_EXEPTION_FILE_LENGTH 256
#define MAX_EXEPTION_MSG_LENGTH 512
#define MAX_EXEPTION_TYPE_LENGTH 128
#define MAX_MESSAGE_ID_LENGTH 256
#define MAX_SDK_VERSION_LENGTH 256
#define MAX_TOPIC_LENGTH 512

typedef struct CBatchMessage CBatchMessage;
typedef struct CMessage CMessage;
typedef struct CMessageExt CMessageExt;
typedef struct CProducer CProducer;
typedef struct CPullConsumer CPullConsumer;
typedef struct CPushConsumer CPushConsumer;

typedef enum {
    NOT_SUPPORT_NOW = -1,
    OK,
    NULL_POINTER,
    MALLOC_FAILED,
    PRODUCER_START_FAILED = 10,
    PRODUCER_SEND_SYNC_FAILED,
    PRODUCER_SEND_ONEWAY_FAILED,
    PRODUCER_SEND_ORDERLY_FAILED,
    PRODUCER_SEND_ASYNC_FAILED,
    PRODUCER_SEND_ORDERLYASYNC_FAILED,
    PRODUCER_SEND_TRANSACTION_FAILED,
    PUSHCONSUMER_START_FAILED = 20,
    PULLCONSUMER_START_FAILED = 30,
    PULLCONSUMER_FETCH_MQ_FAILED,
    PULLCONSUMER_FETCH_MESSAGE_FAILED,
    Not_Support = 500,
    PRODUCER_ERROR_CODE_START = PRODUCER_START_FAILED,
    PUSHCONSUMER_ERROR_CODE_START = PUSHCONSUMER_START_FAILED,
    PULLCONSUMER_ERROR_CODE_START = PULLCONSUMER_START_FAILED
} CStatus;

typedef enum {
    E_LOG_LEVEL_FATAL = 1,
    E_LOG_LEVEL_ERROR,
    E_LOG_LEVEL_WARN,
    E_LOG_LEVEL_INFO,
    E_LOG_LEVEL_DEBUG,
    E_LOG_LEVEL_TRACE,
    E_LOG_LEVEL_LEVEL_NUM
} CLogLevel;

typedef enum { BROADCASTING = 0, CLUSTERING = 1 } CMessageModel;
typedef enum { OPEN = 0, CLOSE = 1 } CTraceModel;
typedef enum { E_CONSUME_SUCCESS, E_RECONSUME_LATER } CConsumeStatus;
typedef enum { E_COMMIT_TRANSACTION, E_ROLLBACK_TRANSACTION, E_UNKNOWN_TRANSACTION } CTransactionStatus;
typedef enum { E_FOUND, E_NO_NEW_MSG, E_NO_MATCHED_MSG, E_OFFSET_ILLEGAL, E_BROKER_TIMEOUT } CPullStatus;

typedef enum {
    E_SEND_OK,
    E_SEND_FLUSH_DISK_TIMEOUT,
    E_SEND_FLUSH_SLAVE_TIMEOUT,
    E_SEND_SLAVE_NOT_AVAILABLE
} CSendStatus;

/* The last failure on this thread, or "". */
const char *GetLatestErrorMessage(void);

/* ---- Messages to send. Setters copy. */

CMessage *CreateMessage(const char *topic);
int DestroyMessage(CMessage *message);
int SetMessageTopic(CMessage *message, const char *topic);
int SetMessageTags(CMessage *message, const char *tag);
int SetMessageKeys(CMessage *message, const char *keys);
int SetMessageBody(CMessage *message, const char *text);
int SetByteMessageBody(CMessage *message, const char *bytes, int size);
int SetMessageProperty(CMessage *message, const char *name, const char *value);
int SetDelayTimeLevel(CMessage *message, int level);
const char *GetOriginMessageTopic(CMessage *message);
const char *GetOriginMessageTags(CMessage *message);
const char *GetOriginMessageKeys(CMessage *message);
const char *GetOriginMessageBody(CMessage *message);
int GetOriginMessageBodyLength(CMessage *message);
const char *GetOriginMessageProperty(CMessage *message, const char *name);
int GetOriginDelayTimeLevel(CMessage *message);

CBatchMessage *CreateBatchMessage(void);
int DestroyBatchMessage(CBatchMessage *batch);
/* Adds a copy. */
int AddMessage(CBatchMessage *batch, CMessage *message);

/* ---- Received messages. One lasts until its callback returns, or its result is released. What it lacks is "". */

const char *GetMessageTopic(CMessageExt *message);
const char *GetMessageTags(CMessageExt *message);
const char *GetMessageKeys(CMessageExt *message);
const char *GetMessageBody(CMessageExt *message);
const char *GetMessageProperty(CMessageExt *message, const char *name);
const char *GetMessageId(CMessageExt *message);
const char *GetMessageBornHost(CMessageExt *message);
const char *GetMessageStoreHost(CMessageExt *message);
int GetMessageBodyLength(CMessageExt *message);
int GetMessageDelayTimeLevel(CMessageExt *message);
int GetMessageQueueId(CMessageExt *message);
int GetMessageReconsumeTimes(CMessageExt *message);
int GetMessageStoreSize(CMessageExt *message);
long long GetMessageBornTimestamp(CMessageExt *message);
long long GetMessageStoreTimestamp(CMessageExt *message);
long long GetMessageQueueOffset(CMessageExt *message);
long long GetMessageCommitLogOffset(CMessageExt *message);
/* Always 0. */
long long GetMessagePreparedTransactionOffset(CMessageExt *message);

/* ---- Producers */

typedef struct {
    CSendStatus sendStatus;
    char msgId[MAX_MESSAGE_ID_LENGTH];
    long long offset;
} CSendResult;

typedef struct {
    /* One of ULLAGE_ERROR_*. */
    int error;
    int line;
    char file[MAX_EXEPTION_FILE_LENGTH];
    char msg[MAX_EXEPTION_MSG_LENGTH];
    char type[MAX_EXEPTION_TYPE_LENGTH];
} CMQException;

/* Returns an index below `queue_count`. */
typedef int (*QueueSelectorCallback)(int queue_count, CMessage *message, void *user_data);
typedef void (*CSendSuccessCallback)(CSendResult);
typedef void (*CSendExceptionCallback)(CMQException);
typedef void (*COnSendSuccessCallback)(CSendResult, CMessage *message, void *user_data);
typedef void (*COnSendExceptionCallback)(CMQException, CMessage *message, void *user_data);
typedef CTransactionStatus (*CLocalTransactionExecutorCallback)(CProducer *, CMessage *message, void *user_data);
typedef CTransactionStatus (*CLocalTransactionCheckerCallback)(CProducer *, CMessageExt *half, void *user_data);

CProducer *CreateProducer(const char *group);
CProducer *CreateOrderlyProducer(const char *group);
CProducer *CreateTransactionProducer(const char *group, CLocalTransactionCheckerCallback checker, void *user_data);
int StartProducer(CProducer *producer);
/* Waits for sends that are under way. */
int ShutdownProducer(CProducer *producer);
int DestroyProducer(CProducer *producer);
const char *ShowProducerVersion(CProducer *producer);

int SetProducerGroupName(CProducer *producer, const char *group);
int SetProducerInstanceName(CProducer *producer, const char *name);
int SetProducerNameServerAddress(CProducer *producer, const char *addresses);
int SetProducerNameServerDomain(CProducer *producer, const char *url);
int SetProducerSessionCredentials(CProducer *producer, const char *access_key, const char *secret_key,
                                  const char *channel);
int SetProducerSsl(CProducer *producer, int is_on);
int SetProducerSslPropertyFile(CProducer *producer, const char *path);
int SetProducerMessageTrace(CProducer *producer, CTraceModel trace);
int SetProducerSendMsgTimeout(CProducer *producer, int attempt_ms);
int SetProducerMaxMessageSize(CProducer *producer, int bytes);
int SetProducerCompressLevel(CProducer *producer, int level);
int SetProducerCompressMsgBodyOverHowmuch(CProducer *producer, int bytes);
int SetProducerLogPath(CProducer *producer, const char *folder);
int SetProducerLogLevel(CProducer *producer, CLogLevel level);
int SetProducerLogFileNumAndSize(CProducer *producer, int files, long mebibytes);

int SendMessageSync(CProducer *producer, CMessage *message, CSendResult *result);
int SendBatchMessage(CProducer *producer, CBatchMessage *batch, CSendResult *result);
int SendMessageOrderlyByShardingKey(CProducer *producer, CMessage *message, const char *key, CSendResult *result);
int SendMessageOrderly(CProducer *producer, CMessage *message, QueueSelectorCallback select, void *user_data,
                       int retries, CSendResult *result);
int SendMessageTransaction(CProducer *producer, CMessage *message, CLocalTransactionExecutorCallback execute,
                           void *user_data, CSendResult *result);
int SendMessageOneway(CProducer *producer, CMessage *message);
int SendMessageOnewayOrderly(CProducer *producer, CMessage *message, QueueSelectorCallback select, void *user_data);

/* These copy the message. SendAsync hands its pointer to the callback, and does not use it. */
int SendAsync(CProducer *producer, CMessage *message, COnSendSuccessCallback on_success,
              COnSendExceptionCallback on_failure, void *user_data);
int SendMessageAsync(CProducer *producer, CMessage *message, CSendSuccessCallback on_success,
                     CSendExceptionCallback on_failure);
int SendMessageOrderlyAsync(CProducer *producer, CMessage *message, QueueSelectorCallback select, void *user_data,
                            CSendSuccessCallback on_success, CSendExceptionCallback on_failure);

/* ---- Push consumers */

/* Returns a CConsumeStatus. Any other number is a failure too. */
typedef int (*MessageCallBack)(CPushConsumer *consumer, CMessageExt *message);

CPushConsumer *CreatePushConsumer(const char *group);
int Subscribe(CPushConsumer *consumer, const char *topic, const char *tags);
int RegisterMessageCallback(CPushConsumer *consumer, MessageCallBack callback);
int RegisterMessageCallbackOrderly(CPushConsumer *consumer, MessageCallBack callback);
int UnregisterMessageCallback(CPushConsumer *consumer);
int UnregisterMessageCallbackOrderly(CPushConsumer *consumer);
int StartPushConsumer(CPushConsumer *consumer);
/* Waits for running callbacks, commits and leaves the group. */
int ShutdownPushConsumer(CPushConsumer *consumer);
int DestroyPushConsumer(CPushConsumer *consumer);
const char *ShowPushConsumerVersion(CPushConsumer *consumer);
const char *GetPushConsumerGroupID(CPushConsumer *consumer);

int SetPushConsumerGroupID(CPushConsumer *consumer, const char *group);
int SetPushConsumerInstanceName(CPushConsumer *consumer, const char *name);
int SetPushConsumerNameServerAddress(CPushConsumer *consumer, const char *addresses);
int SetPushConsumerNameServerDomain(CPushConsumer *consumer, const char *url);
int SetPushConsumerSessionCredentials(CPushConsumer *consumer, const char *access_key, const char *secret_key,
                                      const char *channel);
int SetPushConsumerSsl(CPushConsumer *consumer, int is_on);
int SetPushConsumerSslPropertyFile(CPushConsumer *consumer, const char *path);
int SetPushConsumerMessageTrace(CPushConsumer *consumer, CTraceModel trace);
int SetPushConsumerMessageModel(CPushConsumer *consumer, CMessageModel model);
int SetPushConsumerThreadCount(CPushConsumer *consumer, int threads);
int SetPushConsumerMessageBatchMaxSize(CPushConsumer *consumer, int messages);
int SetPushConsumerMaxCacheMessageSize(CPushConsumer *consumer, int messages_per_queue);
int SetPushConsumerMaxCacheMessageSizeInMb(CPushConsumer *consumer, int mebibytes);
int SetPushConsumerLogPath(CPushConsumer *consumer, const char *folder);
int SetPushConsumerLogLevel(CPushConsumer *consumer, CLogLevel level);
int SetPushConsumerLogFileNumAndSize(CPushConsumer *consumer, int files, long mebibytes);

/* ---- Pull consumers. The program keeps its own offsets. */

typedef struct {
    char topic[MAX_TOPIC_LENGTH];
    char brokerName[MAX_BROKER_NAME_ID_LENGTH];
    int queueId;
} CMessageQueue;

typedef struct {
    CPullStatus pullStatus;
    long long nextBeginOffset, minOffset, maxOffset;
    CMessageExt **msgFoundList;
    int size;
    /* The library's. */
    void *pData;
} CPullResult;

CPullConsumer *CreatePullConsumer(const char *group);
int StartPullConsumer(CPullConsumer *consumer);
int ShutdownPullConsumer(CPullConsumer *consumer);
int DestroyPullConsumer(CPullConsumer *consumer);
const char *ShowPullConsumerVersion(CPullConsumer *consumer);
const char *GetPullConsumerGroupID(CPullConsumer *consumer);

int SetPullConsumerGroupID(CPullConsumer *consumer, const char *group);
int SetPullConsumerNameServerAddress(CPullConsumer *consumer, const char *addresses);
int SetPullConsumerNameServerDomain(CPullConsumer *consumer, const char *url);
int SetPullConsumerSessionCredentials(CPullConsumer *consumer, const char *access_key, const char *secret_key,
                                      const char *channel);
int SetPullConsumerSsl(CPullConsumer *consumer, int is_on);
int SetPullConsumerSslPropertyFile(CPullConsumer *consumer, const char *path);
int SetPullConsumerLogPath(CPullConsumer *consumer, const char *folder);
int SetPullConsumerLogLevel(CPullConsumer *consumer, CLogLevel level);
int SetPullConsumerLogFileNumAndSize(CPullConsumer *consumer, int files, long mebibytes);

int FetchSubscriptionMessageQueues(CPullConsumer *consumer, const char *topic, CMessageQueue **queues, int *count);
int ReleaseSubscriptionMessageQueue(CMessageQueue *queues);
/* Any failure is E_BROKER_TIMEOUT, and leaves nextBeginOffset at `offset`. */
CPullResult Pull(CPullConsumer *consumer, const CMessageQueue *queue, const char *tags, long long offset, int max);
/* Gives NULL_POINTER for a result without messages, which needs no release. */
int ReleasePullResult(CPullResult result);

#ifdef __cplusplus
}
#endif

#endif
