//! Kafka 4.4's broker settings that do nothing here, each with the reason.
//!
//! They keep Kafka's types and defaults, so that tools can read them, and so that a
//! value equal to the default is never a reason to refuse a start.

use super::setting::Setting;

pub const OTHER_TLS: &str =
    "TLS is done by rustls, which takes no Java providers and no other settings of this kind.";
pub const OTHER_SASL: &str =
    "SASL has only PLAIN and SCRAM, with no Kerberos, OAuth, delegation tokens or Java classes.";

pub const INERT: &[Setting] = inert_rows! {
    Refused OTHER_TLS {
        "security.providers": String;
        "ssl.engine.factory.class": Class, live;
        "ssl.provider": String, live;
    }
    Refused OTHER_SASL {
        "delegation.token.expiry.check.interval.ms": Long = 3_600_000;
        "delegation.token.expiry.time.ms": Long = 86_400_000;
        "delegation.token.max.lifetime.ms": Long = 604_800_000;
        "delegation.token.secret.key": Password;
        "principal.builder.class": Class
            = "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder", live;
        "sasl.client.callback.handler.class": Class;
        "sasl.kerberos.kinit.cmd": String = "/usr/bin/kinit", live;
        "sasl.kerberos.min.time.before.relogin": Long = 60_000, live;
        "sasl.kerberos.principal.to.local.rules": List = "DEFAULT", live;
        "sasl.kerberos.service.name": String, live;
        "sasl.kerberos.ticket.renew.jitter": Double = 0.05, live;
        "sasl.kerberos.ticket.renew.window.factor": Double = 0.8, live;
        "sasl.login.callback.handler.class": Class;
        "sasl.login.class": Class;
        "sasl.login.connect.timeout.ms": Int;
        "sasl.login.read.timeout.ms": Int;
        "sasl.login.refresh.buffer.seconds": Short = 300, live;
        "sasl.login.refresh.min.period.seconds": Short = 60, live;
        "sasl.login.refresh.window.factor": Double = 0.8, live;
        "sasl.login.refresh.window.jitter": Double = 0.05, live;
        "sasl.login.retry.backoff.max.ms": Long = 10_000;
        "sasl.login.retry.backoff.ms": Long = 100;
        "sasl.oauthbearer.allow.unverified.audience": Boolean = false;
        "sasl.oauthbearer.allow.unverified.issuer": Boolean = false;
        "sasl.oauthbearer.assertion.algorithm": String = "RS256";
        "sasl.oauthbearer.assertion.claim.aud": String;
        "sasl.oauthbearer.assertion.claim.exp.seconds": Int = 300;
        "sasl.oauthbearer.assertion.claim.iss": String;
        "sasl.oauthbearer.assertion.claim.jti.include": Boolean = false;
        "sasl.oauthbearer.assertion.claim.nbf.seconds": Int = 60;
        "sasl.oauthbearer.assertion.claim.sub": String;
        "sasl.oauthbearer.assertion.file": String;
        "sasl.oauthbearer.assertion.private.key.file": String;
        "sasl.oauthbearer.assertion.private.key.passphrase": Password;
        "sasl.oauthbearer.assertion.template.file": String;
        "sasl.oauthbearer.client.credentials.client.id": String;
        "sasl.oauthbearer.client.credentials.client.secret": Password;
        "sasl.oauthbearer.clock.skew.seconds": Int = 30;
        "sasl.oauthbearer.expected.audience": List = "";
        "sasl.oauthbearer.expected.issuer": String;
        "sasl.oauthbearer.jwks.endpoint.refresh.ms": Long = 3_600_000;
        "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms": Long = 10_000;
        "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms": Long = 100;
        "sasl.oauthbearer.jwks.endpoint.url": String;
        "sasl.oauthbearer.jwt.retriever.class": Class
            = "org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever";
        "sasl.oauthbearer.jwt.validator.class": Class
            = "org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator";
        "sasl.oauthbearer.scope": String;
        "sasl.oauthbearer.scope.claim.name": String = "scope";
        "sasl.oauthbearer.sub.claim.name": String = "sub";
        "sasl.oauthbearer.token.endpoint.url": String;
        "sasl.server.callback.handler.class": Class;
    }
    Refused "Quota plug-ins and limits on the rate of connections are not supported. To serve without them, remove these settings." {
        "client.quota.callback.class": Class;
        "max.connection.creation.rate": Int = 2_147_483_647, live;
    }
    Refused "Java plug-ins cannot be loaded, and these guard or supply settings." {
        "alter.config.policy.class.name": Class;
        "config.providers": List = "", live;
        "create.topic.policy.class.name": Class;
    }
    Refused "Tiered storage is not supported." {
        "remote.log.storage.system.enable": Boolean = false;
    }
    Refused "New partitions may go to any data folder." {
        "cordoned.log.dirs": List = "", live;
    }
    Noticed "Share groups are not supported." {
        "errors.deadletterqueue.auto.create.topics.enable": Boolean = false, live;
        "errors.deadletterqueue.topic.name.prefix": String = "dlq.", live;
        "group.share.assignment.interval.ms": Int = 1000, live;
        "group.share.assignor.offload.enable": Boolean = true, live, hidden;
        "group.share.assignors": List = "simple";
        "group.share.delivery.count.limit": Int = 5;
        "group.share.dlq.manager.class.name": String
            = "org.apache.kafka.server.share.dlq.DefaultShareGroupDLQManager", hidden;
        "group.share.heartbeat.interval.ms": Int = 5000;
        "group.share.initialize.retry.interval.ms": Int = 30_000, hidden;
        "group.share.max.assignment.interval.ms": Int = 15_000;
        "group.share.max.delivery.count.limit": Int = 10;
        "group.share.max.heartbeat.interval.ms": Int = 15_000;
        "group.share.max.partition.max.record.locks": Int = 4000;
        "group.share.max.record.lock.duration.ms": Int = 60_000;
        "group.share.max.session.timeout.ms": Int = 60_000;
        "group.share.max.share.sessions": Int = 2000;
        "group.share.max.size": Int = 200;
        "group.share.min.assignment.interval.ms": Int = 0;
        "group.share.min.delivery.count.limit": Int = 2;
        "group.share.min.heartbeat.interval.ms": Int = 5000;
        "group.share.min.partition.max.record.locks": Int = 100;
        "group.share.min.record.lock.duration.ms": Int = 15_000;
        "group.share.min.session.timeout.ms": Int = 45_000;
        "group.share.partition.max.record.locks": Int = 2000;
        "group.share.persister.class.name": String
            = "org.apache.kafka.server.share.persister.DefaultStatePersister", hidden;
        "group.share.record.lock.duration.ms": Int = 30_000;
        "group.share.session.timeout.ms": Int = 45_000;
        "share.coordinator.append.linger.ms": Int = -1;
        "share.coordinator.cached.buffer.max.bytes": Int = 1_048_588, live;
        "share.coordinator.cold.partition.snapshot.interval.ms": Int = 300_000, hidden;
        "share.coordinator.load.buffer.size": Int = 5_242_880;
        "share.coordinator.snapshot.update.records.per.snapshot": Int = 500;
        "share.coordinator.state.topic.compression.codec": Int = 0;
        "share.coordinator.state.topic.min.isr": Short = 2;
        "share.coordinator.state.topic.num.partitions": Int = 50;
        "share.coordinator.state.topic.prune.interval.ms": Int = 300_000, hidden;
        "share.coordinator.state.topic.replication.factor": Short = 3;
        "share.coordinator.state.topic.segment.bytes": Int = 104_857_600;
        "share.coordinator.threads": Int = 1;
        "share.coordinator.write.timeout.ms": Int = 5000;
        "share.fetch.purgatory.purge.interval.requests": Int = 1000;
    }
    Noticed "The streams group protocol is not supported." {
        "group.streams.acceptable.recovery.lag": Long = 10_000, hidden;
        "group.streams.assignment.interval.ms": Int = 1000, live;
        "group.streams.assignor.offload.enable": Boolean = true, live, hidden;
        "group.streams.assignors": List = "sticky";
        "group.streams.heartbeat.interval.ms": Int = 5000;
        "group.streams.initial.rebalance.delay.ms": Int = 3000;
        "group.streams.max.assignment.interval.ms": Int = 15_000;
        "group.streams.max.heartbeat.interval.ms": Int = 15_000;
        "group.streams.max.session.timeout.ms": Int = 60_000;
        "group.streams.max.size": Int = 2_147_483_647;
        "group.streams.max.standby.replicas": Int = 2;
        "group.streams.max.warmup.replicas": Int = 20, hidden;
        "group.streams.min.assignment.interval.ms": Int = 0;
        "group.streams.min.heartbeat.interval.ms": Int = 5000;
        "group.streams.min.session.timeout.ms": Int = 45_000;
        "group.streams.min.task.offset.interval.ms": Int = 15_000, hidden;
        "group.streams.num.standby.replicas": Int = 0;
        "group.streams.num.warmup.replicas": Int = 2, hidden;
        "group.streams.rack.aware.assignment.tags": List = "";
        "group.streams.session.timeout.ms": Int = 45_000;
        "group.streams.task.offset.interval.ms": Int = 60_000, hidden;
        "group.streams.topology.description.plugin.class": Class;
    }
    Noticed "Two-phase commit (KIP-939) is not supported." {
        "transaction.two.phase.commit.enable": Boolean = false;
    }
    Silent "Nothing about a transaction is polled: it is acted on when it happens." {
        "add.partitions.to.txn.retry.backoff.ms": Int = 20;
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": Int = 10_000;
    }
    Noticed "Both group protocols are always on, and only an empty group may change from one to the other." {
        "group.consumer.migration.policy": String = "disabled";
        "group.coordinator.rebalance.protocols": List = "classic,consumer";
    }
    Noticed "Committed offsets are stored uncompressed." {
        "offsets.topic.compression.codec": Int = 0;
    }
    Noticed "Metadata is kept in the first data folder." {
        "metadata.log.dir": String;
    }
    Noticed "Java plug-ins cannot be loaded; metrics are served over HTTP." {
        "kafka.metrics.reporters": List = "";
        "metric.reporters": List = "org.apache.kafka.common.metrics.JmxReporter", live;
    }
    Noticed "Compaction runs on the shards and paces itself. `log.cleaner.enable=false` stops it." {
        "log.cleaner.io.max.bytes.per.second": Double = "1.7976931348623157E308", live;
        "log.cleaner.threads": Int = 1, live;
    }
    Silent "They apply only to tiered storage, which cannot be turned on." {
        "follower.fetch.last.tiered.offset.enable": Boolean = false, live;
        "remote.fetch.max.wait.ms": Int = 500, live;
        "remote.list.offsets.request.timeout.ms": Long = 30_000, live;
        "remote.log.index.file.cache.total.size.bytes": Long = 1_073_741_824, live;
        "remote.log.index.file.cache.ttl.ms": Long = 900_000, hidden;
        "remote.log.manager.copier.thread.pool.size": Int = 10, live;
        "remote.log.manager.copy.max.bytes.per.second": Long = 9_223_372_036_854_775_807, live;
        "remote.log.manager.copy.quota.window.num": Int = 11;
        "remote.log.manager.copy.quota.window.size.seconds": Int = 1;
        "remote.log.manager.expiration.thread.pool.size": Int = 10, live;
        "remote.log.manager.fetch.max.bytes.per.second": Long = 9_223_372_036_854_775_807, live;
        "remote.log.manager.fetch.quota.window.num": Int = 11;
        "remote.log.manager.fetch.quota.window.size.seconds": Int = 1;
        "remote.log.manager.follower.thread.pool.size": Int = 2, live;
        "remote.log.manager.task.interval.ms": Long = 30_000;
        "remote.log.manager.task.retry.backoff.max.ms": Long = 30_000, hidden;
        "remote.log.manager.task.retry.backoff.ms": Long = 500, hidden;
        "remote.log.manager.task.retry.jitter": Double = 0.2, hidden;
        "remote.log.manager.thread.pool.size": Int = 2;
        "remote.log.metadata.custom.metadata.max.bytes": Int = 128;
        "remote.log.metadata.manager.class.name": String
            = "org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager";
        "remote.log.metadata.manager.class.path": String;
        "remote.log.metadata.manager.impl.prefix": String = "rlmm.config.";
        "remote.log.metadata.manager.listener.name": String;
        "remote.log.reader.max.pending.tasks": Int = 100;
        "remote.log.reader.threads": Int = 10, live;
        "remote.log.storage.manager.class.name": String;
        "remote.log.storage.manager.class.path": String;
        "remote.log.storage.manager.impl.prefix": String = "rsm.config.";
    }
    Silent "Work runs on the shards: see `corelog.shards`." {
        "background.threads": Int = 10, live;
        "group.coordinator.background.threads": Int = 2;
        "group.coordinator.threads": Int = 4;
        "num.io.threads": Int = 8, live;
        "num.network.threads": Int = 3, live;
        "num.recovery.threads.per.data.dir": Int = 2, live;
        "num.replica.alter.log.dirs.threads": Int;
    }
    Silent "Each shard fetches for its own replicas, as soon as there is anything to copy." {
        "num.replica.fetchers": Int = 1, live;
        "replica.fetch.min.bytes": Int = 1;
        "replica.socket.receive.buffer.bytes": Int = 65_536;
    }
    Silent "High watermarks are recorded with each checkpoint of the journal." {
        "replica.high.watermark.checkpoint.interval.ms": Long = 5000;
    }
    Silent "A replication throttle averages over one second." {
        "replication.quota.window.num": Int = 11;
        "replication.quota.window.size.seconds": Int = 1;
    }
    Silent "Buffers and queues share one budget: see `corelog.memory.bytes`." {
        "group.coordinator.cached.buffer.max.bytes": Int = 1_048_588, live;
        "log.cleaner.io.buffer.load.factor": Double = 0.9, live;
        "log.cleaner.io.buffer.size": Int = 524_288, live;
        "offsets.load.buffer.size": Int = 5_242_880;
        "queued.max.request.bytes": Long = -1;
        "queued.max.requests": Int = 500;
        "transaction.state.log.load.buffer.size": Int = 5_242_880;
    }
    Silent "Calls between nodes keep their own pace, and a start waits for as long as it takes." {
        "controller.quorum.append.linger.ms": Int = 25;
        "controller.quorum.election.backoff.max.ms": Int = 1000;
        "controller.quorum.fetch.max.bytes": Int = 1_048_576;
        "controller.quorum.fetch.snapshot.max.bytes": Int = 1_048_576;
        "controller.quorum.fetch.timeout.ms": Int = 2000;
        "controller.quorum.request.timeout.ms": Int = 2000;
        "controller.quorum.retry.backoff.ms": Int = 20;
        "controller.socket.timeout.ms": Int = 30_000;
        "initial.broker.registration.timeout.ms": Int = 60_000;
        "request.timeout.ms": Int = 30_000;
        "socket.connection.setup.timeout.max.ms": Long = 30_000;
        "socket.connection.setup.timeout.ms": Long = 10_000;
        "unclean.leader.election.interval.ms": Long = 300_000, hidden;
    }
    Silent "Assignments and regular expressions are worked out on the group's shard." {
        "group.consumer.assignor.offload.enable": Boolean = true, live, hidden;
        "group.consumer.regex.refresh.interval.ms": Int = 600_000, hidden;
    }
    Silent "Commits and checkpoints keep their own pace." {
        "group.coordinator.append.linger.ms": Int = -1;
        "log.flush.offset.checkpoint.interval.ms": Int = 60_000;
        "log.flush.scheduler.interval.ms": Long = 9_223_372_036_854_775_807;
        "log.flush.start.offset.checkpoint.interval.ms": Int = 60_000;
    }
    Silent "They choose among parts of Java's TLS. `ssl.enabled.protocols` sets the versions." {
        "ssl.keymanager.algorithm": String = "SunX509", live;
        "ssl.protocol": String = "TLSv1.3", live;
        "ssl.secure.random.implementation": String, live;
        "ssl.trustmanager.algorithm": String = "PKIX", live;
    }
    Silent "Each connection has room for one fetch session." {
        "max.incremental.fetch.session.cache.slots": Int = 1000;
    }
    Silent "Segments are closed without jitter." {
        "log.roll.jitter.hours": Int = 0, at_least(0);
    }
    Silent "The metadata log sizes and trims itself." {
        "internal.metadata.delete.delay.millis": Long = 60_000, hidden;
        "internal.metadata.log.segment.bytes": Int, hidden;
        "internal.metadata.max.batch.size.in.bytes": Int = 8_388_608, hidden;
        "metadata.log.max.record.bytes.between.snapshots": Long = 20_971_520;
        "metadata.log.max.snapshot.interval.ms": Long = 3_600_000;
        "metadata.log.segment.bytes": Int = 1_073_741_824;
        "metadata.log.segment.ms": Long = 604_800_000;
        "metadata.max.idle.interval.ms": Int = 500;
        "metadata.max.retention.bytes": Long = 104_857_600;
        "metadata.max.retention.ms": Long = 604_800_000;
    }
    Silent "They tune parts of Kafka that have no counterpart here." {
        "alter.log.dirs.replication.quota.window.num": Int = 11;
        "alter.log.dirs.replication.quota.window.size.seconds": Int = 1;
        "controller.performance.always.log.threshold.ms": Long = 2000, hidden;
        "controller.performance.sample.period.ms": Long = 60_000, hidden;
        "controller.quota.window.num": Int = 11;
        "controller.quota.window.size.seconds": Int = 1;
        "delete.records.purgatory.purge.interval.requests": Int = 1;
        "early.start.listeners": List;
        "fetch.purgatory.purge.interval.requests": Int = 1000;
        "kafka.metrics.polling.interval.secs": Int = 10;
        "log.dir.failure.timeout.ms": Long = 30_000;
        "log.initial.task.delay.ms": Long = 30_000, hidden;
        "metrics.num.samples": Int = 2;
        "metrics.recording.level": String = "INFO";
        "metrics.sample.window.ms": Long = 30_000;
        "producer.purgatory.purge.interval.requests": Int = 1000;
        "server.max.startup.time.ms": Long = 9_223_372_036_854_775_807, hidden;
        "telemetry.max.bytes": Int = 1_048_576;
        "unstable.api.versions.enable": Boolean = false, hidden;
        "unstable.feature.versions.enable": Boolean = false, hidden;
        "replica.alter.log.dirs.io.max.bytes.per.second": Long, at_least(0), live, hidden;
    }
};
