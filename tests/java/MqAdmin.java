import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.fastjson.JSON;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Map;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs each line of input, split at tabs, as mqadmin's arguments, and answers with what it printed. */
public final class MqAdmin {
    private MqAdmin() {}

    public static void main(String[] unused) throws IOException {
        PrintStream answers = System.out;
        ByteArrayOutputStream printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed, true, UTF_8));
        System.setErr(System.out);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            printed.reset();
            MQAdminStartup.main(line.split("\t"));
            answers.println(JSON.toJSONString(Map.of("output", printed.toString(UTF_8))));
        }
        Runtime.getRuntime().halt(0);
    }
}
