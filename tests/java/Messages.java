import java.util.SplittableRandom;
import org.apache.rocketmq.common.message.Message;

/** Makes the messages of a run. Each depends on the seed and its index alone. */
final class Messages {
    static final String[] CODECS = {"ZLIB", "LZ4", "ZSTD"};
    static final String SHARDING_KEY = "__SHARDINGKEY";

    private static final String[] TAGS = {"paid", "已支付", "退款", "shipped🚀"};
    private static final int LARGE_EVERY = 100;
    private static final int HUGE_EVERY = 10_000;

    private final String topic;
    private final int seed;
    private final int size;
    private final int shardingKeys;
    private final boolean compressible;

    Messages(Peer peer) {
        topic = peer.text("topic");
        seed = peer.number("seed");
        size = peer.has("size") ? peer.number("size") : -1;
        shardingKeys = peer.number("sharding_keys");
        compressible = peer.flag("compressible");
    }

    /** Large messages come at a stride that is no multiple of three, so they use every codec. */
    static int codec(int index) {
        return index % CODECS.length;
    }

    Message make(int index) {
        SplittableRandom random = new SplittableRandom(((long) seed << 32) + index);
        String tag = TAGS[random.nextInt(TAGS.length)];
        Message message = new Message(topic, tag, "订单-" + seed + "-" + index, body(index, random));
        message.putUserProperty("index", Integer.toString(index));
        message.putUserProperty("城市", "杭州 \"" + random.nextInt(100) + "\"");
        if (shardingKeys > 0) {
            // The client refuses reserved names in putUserProperty.
            message.getProperties().put(SHARDING_KEY, "客户-" + index % shardingKeys);
            message.putUserProperty("sequence", Integer.toString(index / shardingKeys));
        }
        return message;
    }

    private byte[] body(int index, SplittableRandom random) {
        byte[] body = new byte[length(index, random)];
        if (!compressible) {
            random.nextBytes(body);
            // Zero bytes catch code that takes a body for a C string.
            for (int at = random.nextInt(8); at < body.length; at += 8) {
                body[at] = 0;
            }
        }
        return body;
    }

    private int length(int index, SplittableRandom random) {
        if (size >= 0) {
            return size;
        }
        if (index % HUGE_EVERY == HUGE_EVERY / 2) {
            return random.nextInt(1 << 19, 1 << 20);
        }
        return index % LARGE_EVERY == 1 ? random.nextInt(4096, 32_768) : random.nextInt(1, 200);
    }
}
