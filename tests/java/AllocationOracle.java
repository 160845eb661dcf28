import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.serializer.SerializerFeature;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMachineRoomNearby;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByConfig;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByMachineRoom;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueConsistentHash;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * Writes random allocation cases with the Java client's answers, one JSON object a line.
 *
 * <p>Arguments: SEED COUNT FILE. It takes a file because the 5.x client logs to standard output. Run it
 * with {@code -Dfile.encoding=UTF-8}, since 4.9 hashes ids in the default charset.
 */
public final class AllocationOracle implements AllocateMachineRoomNearby.MachineRoomResolver {
    private static final List<String> STRATEGIES =
            List.of("auto", "averagely", "circle", "consistent_hash", "fixed", "machine_room", "nearby");
    // U+FF21 and U+1F600 sort one way in UTF-16 and the other way in UTF-8.
    private static final List<String> WORDS =
            List.of("a", "A", "a-2", "a-10", "\u8ba2\u5355", "\u00e9", "\uff21", "\ud83d\ude00");
    private static final List<String> ZONES = List.of("east", "west", "north");
    private static final List<String> BROKER_STARTS = List.of("", "@", "east@", "east@", "west@", "north@");
    private static final List<String> BROKER_ENDS = List.of("", "", "", "@", "@@", "@x");

    private final Random random;
    private final List<MessageQueue> queues = new ArrayList<>();
    private final List<String> members = new ArrayList<>();
    private final Map<String, String> brokerZones = new TreeMap<>();
    private final Map<String, String> memberZones = new TreeMap<>();
    private final List<MessageQueue> fixed;
    private final List<String> rooms;
    private final int virtualNodes;

    private AllocationOracle(Random random) {
        this.random = random;
        String topic = "topic-" + random.nextInt(1000);
        for (int brokers = 1 + random.nextInt(5); brokers > 0; brokers--) {
            String name = random.nextInt(10) == 0 ? "" : pick(WORDS);
            brokerZones.put(pick(BROKER_STARTS) + name + pick(BROKER_ENDS), pick(ZONES));
        }
        for (String broker : brokerZones.keySet()) {
            for (int id = random.nextInt(13); id >= 0; id--) {
                queues.add(new MessageQueue(topic, broker, id));
            }
        }
        for (int count = 1 + random.nextInt(12); count > 0; count--) {
            boolean repeat = !members.isEmpty() && random.nextInt(8) == 0;
            String id = repeat ? pick(members) : "10.0.0." + (8 + random.nextInt(4)) + "@" + pick(WORDS);
            members.add(id);
            memberZones.put(id, pick(ZONES));
        }
        fixed = some(queues);
        rooms = some(ZONES);
        virtualNodes = random.nextInt(20);
    }

    public static void main(String[] arguments) throws IOException {
        Random random = new Random(Long.parseLong(arguments[0]));
        List<String> lines = new ArrayList<>();
        for (int number = 0; number < Integer.parseInt(arguments[1]); number++) {
            String strategy = STRATEGIES.get(number % STRATEGIES.size());
            Map<String, Object> answer = new AllocationOracle(random).answer(strategy);
            lines.add(JSON.toJSONString(answer, SerializerFeature.DisableCircularReferenceDetect));
        }
        Files.write(Path.of(arguments[2]), lines);
    }

    @Override
    public String brokerDeployIn(MessageQueue queue) {
        return brokerZones.get(queue.getBrokerName());
    }

    @Override
    public String consumerDeployIn(String id) {
        return memberZones.get(id);
    }

    private Map<String, Object> answer(String name) {
        List<String> sortedMembers = new ArrayList<>(members);
        Collections.sort(sortedMembers);
        Collections.sort(queues);
        Map<String, List<MessageQueue>> shares = new TreeMap<>();
        for (String id : members) {
            shares.put(id, strategy(name).allocate("group", id, queues, sortedMembers));
        }
        return new TreeMap<>(Map.of(
                "strategy", name,
                "queues", queues,
                "members", members,
                "sorted_members", sortedMembers,
                "virtual_nodes", virtualNodes,
                "fixed", fixed,
                "rooms", rooms,
                "broker_zones", brokerZones,
                "member_zones", memberZones,
                "shares", shares));
    }

    private AllocateMessageQueueStrategy strategy(String name) {
        switch (name) {
            case "circle":
                return new AllocateMessageQueueAveragelyByCircle();
            case "consistent_hash":
                return new AllocateMessageQueueConsistentHash(virtualNodes);
            case "fixed":
                AllocateMessageQueueByConfig byConfig = new AllocateMessageQueueByConfig();
                byConfig.setMessageQueueList(fixed);
                return byConfig;
            case "machine_room":
                AllocateMessageQueueByMachineRoom byRoom = new AllocateMessageQueueByMachineRoom();
                byRoom.setConsumeridcs(new HashSet<>(rooms));
                return byRoom;
            case "nearby":
                return new AllocateMachineRoomNearby(new AllocateMessageQueueAveragely(), this);
            default:
                return new AllocateMessageQueueAveragely();
        }
    }

    private <T> T pick(List<T> items) {
        return items.get(random.nextInt(items.size()));
    }

    private <T> List<T> some(List<T> items) {
        List<T> chosen = new ArrayList<>(items);
        chosen.removeIf(item -> random.nextInt(3) == 0);
        return chosen;
    }
}
