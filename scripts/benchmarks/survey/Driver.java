// The survey's driver for Apache Kafka's own clients. drivers.py gives the protocol.

import static java.util.Map.entry;
import static java.util.stream.Collectors.toMap;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.quota.ClientQuotaFilter;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** An instance is one call, with the clients that last as long as it does. */
final class Driver {
    /** Prepares what is timed, which returns how many things it has handled. */
    interface Operation {
        Callable<Integer> prepare(Driver call) throws Exception;
    }

    interface AdminAction {
        int run(Driver call, Admin admin) throws Exception;
    }

    static final Map<String, Operation> OPERATIONS = Map.ofEntries(
        entry("produce", Driver::produce),
        entry("consume", Driver::consume),
        entry("round-trip", Driver::roundTrip),
        entry("connect", Driver::connect),
        entry("commit", Driver::commit),
        entry("join", Driver::join),
        entry("transact", Driver::transact),
        entry("transact-offsets", Driver::transactOffsets),
        admin("list-offsets", Driver::listOffsets),
        admin("create-topic", Driver::createTopic),
        admin("alter-configs", Driver::alterConfigs),
        admin("describe-cluster", (call, admin) -> admin.describeCluster().nodes().get().size()),
        admin("describe-quorum", (call, admin) ->
            admin.describeMetadataQuorum().quorumInfo().get().voters().size()),
        admin("list-topics", (call, admin) -> call.named(admin.listTopics().names().get())),
        admin("describe-topic", (call, admin) -> admin.describeTopics(List.of(call.topic))
            .allTopicNames().get().get(call.topic).partitions().size()),
        admin("describe-topics", (call, admin) ->
            admin.describeTopics(call.names()).allTopicNames().get().size()),
        admin("describe-configs", (call, admin) ->
            admin.describeConfigs(call.resources()).all().get().size()),
        admin("describe-acls", (call, admin) ->
            admin.describeAcls(AclBindingFilter.ANY).values().get().size()),
        admin("describe-quotas", (call, admin) ->
            admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get().size()),
        admin("describe-users", (call, admin) ->
            admin.describeUserScramCredentials(call.names()).all().get().size()),
        admin("fetch-offsets", (call, admin) -> admin.listConsumerGroupOffsets(call.topic)
            .partitionsToOffsetAndMetadata().get().size()),
        admin("list-groups", (call, admin) -> call.named(
            admin.listGroups().all().get().stream().map(GroupListing::groupId).toList())),
        admin("describe-groups", (call, admin) ->
            admin.describeConsumerGroups(call.names()).all().get().size()),
        admin("fence-producer", (call, admin) ->
            admin.fenceProducers(call.names()).producerId(call.names().get(0)).get() < 0 ? 0 : 1),
        admin("describe-producers", (call, admin) ->
            admin.describeProducers(call.partitions).all().get().size()),
        admin("describe-transactions", (call, admin) ->
            admin.describeTransactions(call.names()).all().get().size()),
        admin("list-transactions", (call, admin) -> call.named(admin.listTransactions().all().get()
            .stream().map(TransactionListing::transactionalId).toList())));

    /** Records' values are cut from it. */
    static byte[] text;

    final Map<String, String> fields = new HashMap<>();
    final List<AutoCloseable> clients = new ArrayList<>();
    final int count;
    final int bytes;
    final String topic;
    final List<TopicPartition> partitions;

    Driver(List<String> words) {
        words.forEach(word -> fields.put(word.split("=")[0], word.split("=")[1]));
        count = Integer.parseInt(fields.get("count"));
        bytes = Integer.parseInt(fields.get("bytes"));
        topic = fields.get("topic");
        partitions = IntStream.range(0, Integer.parseInt(fields.get("partitions")))
            .mapToObj(index -> new TopicPartition(topic, index)).toList();
    }

    public static void main(String[] arguments) throws Exception {
        text = Files.readAllBytes(Path.of(arguments[0]));
        System.out.println(String.join(" ", OPERATIONS.keySet()));
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            var words = List.of(line.split(" "));
            var call = new Driver(words.subList(1, words.size()));
            var action = OPERATIONS.get(words.get(0)).prepare(call);
            while (!(line = lines.readLine()).isEmpty()) {
                call.repeat(action, Double.parseDouble(line));
            }
            for (var client : call.clients) {
                client.close();
            }
            System.out.println();
        }
    }

    void repeat(Callable<Integer> action, double seconds) throws Exception {
        long started = System.nanoTime();
        int times = 0;
        double elapsed;
        do {
            int handled = action.call();
            if (handled != count) {
                throw new IllegalStateException("handled " + handled + " instead of " + count);
            }
            times++;
            elapsed = (System.nanoTime() - started) / 1e9;
        } while (elapsed < seconds);
        System.out.println(times + " " + elapsed);
    }

    static Map.Entry<String, Operation> admin(String name, AdminAction action) {
        return entry(name, call -> {
            var admin = call.keep(Admin.create(call.settings(Map.of())));
            return () -> action.run(call, admin);
        });
    }

    <T extends AutoCloseable> T keep(T client) {
        clients.add(client);
        return client;
    }

    Map<String, Object> settings(Map<String, ?> own) {
        var settings = new HashMap<String, Object>(own);
        settings.put("bootstrap.servers", fields.get("address"));
        return settings;
    }

    Producer<byte[], byte[]> producer(Map<String, ?> own) {
        var settings = settings(own);
        settings.put("compression.type", fields.get("codec"));
        // Each partition takes a batch's memory, however little it holds.
        settings.put("buffer.memory", 256 << 20);
        var serializer = new ByteArraySerializer();
        return keep(new KafkaProducer<>(settings, serializer, serializer));
    }

    Consumer<byte[], byte[]> consumer(Map<String, ?> own) {
        var settings = settings(own);
        settings.put("enable.auto.commit", false);
        settings.put("isolation.level", fields.get("isolation"));
        settings.put("group.protocol", fields.get("protocol"));
        var deserializer = new ByteArrayDeserializer();
        return new KafkaConsumer<>(settings, deserializer, deserializer);
    }

    List<String> names() {
        return IntStream.range(0, count).mapToObj(index -> fields.get("name") + index).toList();
    }

    int named(Collection<String> names) {
        return (int) names.stream().filter(name -> name.startsWith(fields.get("name"))).count();
    }

    List<ConfigResource> resources() {
        return names().stream().map(it -> new ConfigResource(ConfigResource.Type.TOPIC, it)).toList();
    }

    static <K, V> Map<K, V> toEach(List<K> keys, V value) {
        return keys.stream().collect(toMap(key -> key, key -> value));
    }

    List<RecordMetadata> send(Producer<byte[], byte[]> producer) throws Exception {
        var pending = new ArrayList<Future<RecordMetadata>>();
        for (int index = 0; index < count; index++) {
            int start = index * bytes % (text.length - bytes);
            byte[] value = Arrays.copyOfRange(text, start, start + bytes);
            int partition = index % partitions.size();
            pending.add(producer.send(new ProducerRecord<>(topic, partition, null, value)));
        }
        producer.flush();
        var acknowledged = new ArrayList<RecordMetadata>();
        for (var result : pending) {
            acknowledged.add(result.get());
        }
        return acknowledged;
    }

    int receive(Consumer<byte[], byte[]> consumer) {
        int received = 0;
        while (received < count) {
            for (var record : consumer.poll(Duration.ofSeconds(1))) {
                if (record.serializedValueSize() != bytes) {
                    throw new IllegalStateException("an unexpected " + record);
                }
                received++;
            }
        }
        return received;
    }

    Callable<Integer> produce() {
        var producer = producer(Map.of());
        return () -> send(producer).size();
    }

    Callable<Integer> consume() {
        var consumer = keep(consumer(Map.of("fetch.max.wait.ms", 0)));
        consumer.assign(partitions);
        return () -> {
            partitions.forEach(partition -> consumer.seek(partition, 0));
            return receive(consumer);
        };
    }

    Callable<Integer> roundTrip() throws Exception {
        var producer = producer(Map.of());
        var consumer = keep(consumer(Map.of()));
        consumer.assign(partitions);
        consumer.endOffsets(partitions).forEach(consumer::seek);
        return () -> {
            send(producer);
            return receive(consumer);
        };
    }

    Callable<Integer> connect() {
        var settings = settings(Map.of());
        if (fields.containsKey("user")) {
            settings.put("security.protocol", "SASL_PLAINTEXT");
            settings.put("sasl.mechanism", "SCRAM-SHA-512");
            settings.put("sasl.jaas.config", "%s required username=\"%s\" password=\"%s\";".formatted(
                "org.apache.kafka.common.security.scram.ScramLoginModule",
                fields.get("user"), fields.get("password")));
        }
        return () -> {
            try (var admin = Admin.create(settings)) {
                return admin.describeCluster().nodes().get().size();
            }
        };
    }

    Callable<Integer> commit() {
        var consumer = keep(consumer(Map.of("group.id", topic)));
        var offsets = toEach(partitions, new OffsetAndMetadata(1));
        return () -> {
            consumer.commitSync(offsets);
            return offsets.size();
        };
    }

    Callable<Integer> join() {
        return () -> {
            var settings = Map.of("group.id", UUID.randomUUID().toString(), "fetch.max.wait.ms", 0);
            try (var member = consumer(settings)) {
                member.subscribe(List.of(topic));
                while (member.assignment().isEmpty()) {
                    member.poll(Duration.ofMillis(1));
                }
                return member.assignment().size();
            }
        };
    }

    Callable<Integer> transact() {
        return transactions(producer -> { });
    }

    Callable<Integer> transactOffsets() {
        var group = keep(consumer(Map.of("group.id", topic))).groupMetadata();
        var offsets = toEach(partitions, new OffsetAndMetadata(1));
        return transactions(producer -> producer.sendOffsetsToTransaction(offsets, group));
    }

    Callable<Integer> transactions(java.util.function.Consumer<Producer<?, ?>> beforeEnd) {
        var producer = producer(Map.of("transactional.id", topic));
        producer.initTransactions();
        return () -> {
            producer.beginTransaction();
            int sent = send(producer).size();
            beforeEnd.accept(producer);
            if (fields.get("end").equals("commit")) {
                producer.commitTransaction();
            } else {
                producer.abortTransaction();
            }
            return sent;
        };
    }

    int listOffsets(Admin admin) throws Exception {
        long timestamp = Long.parseLong(fields.get("timestamp"));
        long offset = Long.parseLong(fields.get("offset"));
        // A negative timestamp goes out as it is, and so asks for an end or the greatest time.
        var found = admin.listOffsets(toEach(partitions, OffsetSpec.forTimestamp(timestamp)));
        return (int) found.all().get().values().stream().filter(it -> it.offset() == offset).count();
    }

    int createTopic(Admin admin) throws Exception {
        String name = UUID.randomUUID().toString();
        var created = admin.createTopics(List.of(new NewTopic(name, count, (short) 1)));
        int partitions = created.numPartitions(name).get();
        admin.deleteTopics(List.of(name)).all().get();
        return partitions;
    }

    int alterConfigs(Admin admin) throws Exception {
        var retention = new ConfigEntry("retention.ms", String.valueOf(System.nanoTime()));
        Collection<AlterConfigOp> set = List.of(new AlterConfigOp(retention, AlterConfigOp.OpType.SET));
        var altered = admin.incrementalAlterConfigs(toEach(resources(), set));
        altered.all().get();
        return altered.values().size();
    }
}
