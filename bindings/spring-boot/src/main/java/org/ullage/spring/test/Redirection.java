package org.ullage.spring.test;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.util.FileSystemUtils;
import org.ullage.ClientBuilder;
import org.ullage.Consumer;
import org.ullage.MockCluster;
import org.ullage.Producer;
import org.ullage.spring.UllageCustomizer;

/** Points clients at the mock. It comes after every property, so none leads a test to a real cluster. */
final class Redirection implements UllageCustomizer, DisposableBean {
    private final MockCluster cluster;
    /** A broadcast member's offsets must not outlive the mock that they were taken in. */
    private final Path offsets;

    Redirection(MockCluster cluster) throws IOException {
        this.cluster = cluster;
        offsets = Files.createTempDirectory("ullage-offsets");
    }

    @Override
    public void customize(Producer.Builder producer) {
        redirect(producer);
    }

    @Override
    public void customize(String group, Consumer.Builder consumer) {
        redirect(consumer);
        consumer.set("from", "first");
        if (consumer.get("model").regionMatches(true, 0, "broadcast", 0, "broadcast".length())) {
            consumer.set("offset_file", offsets.resolve(group + ".offsets")).set("offset_import_file", "");
        }
    }

    /** The mock has no TLS, and its topics have no namespace. */
    private void redirect(ClientBuilder<?> client) {
        client.nameServers(cluster.nameServers()).set("tls", false).set("tls_verify", true).set("trace", false);
        for (String option : new String[] {"name_servers_url", "namespace", "tls_ca_file", "tls_pinned_file",
                "tls_certificate_file", "tls_key_file", "tls_server_name"}) {
            client.set(option, "");
        }
    }

    @Override
    public void destroy() throws IOException {
        FileSystemUtils.deleteRecursively(offsets);
    }
}
