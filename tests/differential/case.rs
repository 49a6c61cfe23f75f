//! Declares cases, and runs one against both brokers.

use std::collections::BTreeMap;
use std::env;
use std::fmt::Write;
use std::net::SocketAddr;

use kafka_protocol::messages::ApiKey;

use crate::fixture::acls::UNLOCKED;
use crate::fixture::client::api_versions;
use crate::fixture::{Broker, Client};
use crate::peer::{Implementation, Peer};

/// Lists a module's cases by API, each with the versions it applies to, and makes each a test.
///
/// ```text
/// cases! {
///     Produce {
///         batches_get_consecutive_offsets: 3..,
///         an_unknown_topic_id_is_refused: 13..,
///     }
/// }
/// ```
///
/// One function may stand under several APIs. A list that begins with `on Secured;` runs on
/// brokers with that [`Setup`].
macro_rules! cases {
    (on $setup:ident; $($api:ident { $($name:ident: $versions:expr,)+ })+) => {
        pub const CASES: &[$crate::Case] = &[$($(cases!(@one $api, $name, $versions),)+)+];

        $(#[expect(non_snake_case, reason = "named as Kafka names the API")]
        mod $api {$(
            #[test]
            #[ignore = "needs Apache Kafka: run scripts/interop"]
            fn $name() {
                cases!(@one $api, super::$name, $versions).compare($crate::case::Setup::$setup);
            }
        )+})+
    };
    ($($api:ident { $($cases:tt)+ })+) => {
        cases! { on Plain; $($api { $($cases)+ })+ }
    };
    (@one $api:ident, $script:expr, $versions:expr) => {
        $crate::Case {
            api: kafka_protocol::messages::ApiKey::$api,
            applies_to: |version| std::ops::RangeBounds::contains(&($versions), &version),
            script: $script,
        }
    };
}

#[derive(Clone, Copy)]
pub struct Case {
    pub api: ApiKey,
    pub applies_to: fn(i16) -> bool,
    pub script: fn(&mut Peer),
}

/// Every version of every API that a broker offers.
pub fn advertised(address: SocketAddr) -> Vec<(ApiKey, i16)> {
    let offers = Client::connect(address).call(&api_versions()).api_keys;
    let versions = offers.into_iter().flat_map(|offer| {
        let api = ApiKey::try_from(offer.api_key).unwrap();
        (offer.min_version..=offer.max_version).map(move |version| (api, version))
    });
    versions.collect()
}

impl Case {
    pub fn covers(&self, api: ApiKey, version: i16) -> bool {
        self.api == api && (self.applies_to)(version)
    }

    /// Fails with every field that differs, and the versions at which it does.
    pub fn compare(&self, setup: Setup) {
        let covers = |api, version| self.covers(api, version);
        let report = Comparison::start(setup).run(covers, self.script);
        assert!(report.is_empty(), "the answers differ:\n{report}");
    }
}

/// How both brokers are configured. Each has a Kafka of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Plain,
    /// With an authorizer, whose ACLs allow everything to 127.0.0.1 and nothing to others.
    Secured,
}

impl Setup {
    pub fn start(self) -> Broker {
        let broker = Broker::start(if self == Self::Secured { UNLOCKED } else { &[] });
        self.prepare(broker.address());
        broker
    }

    fn kafka(self) -> SocketAddr {
        let variable = match self {
            Self::Plain => "REFERENCE_KAFKA",
            Self::Secured => "SECURED_KAFKA",
        };
        let address = env::var(variable).unwrap_or_else(|_| panic!("{variable} must name a Kafka"));
        self.prepare(address.parse().unwrap())
    }

    fn prepare(self, broker: SocketAddr) -> SocketAddr {
        if self == Self::Secured {
            Client::connect(broker).take_charge();
        }
        broker
    }
}

pub struct Comparison {
    kafka: SocketAddr,
    /// `None` if Kafka takes both sides.
    corelog: Option<Broker>,
}

impl Comparison {
    pub fn start(setup: Setup) -> Self {
        Self {
            kafka: setup.kafka(),
            corelog: env::var_os("AGAINST_ITSELF")
                .is_none()
                .then(|| setup.start()),
        }
    }

    pub fn tested(&self) -> (Implementation, SocketAddr) {
        match &self.corelog {
            Some(broker) => (Implementation::Corelog, broker.address()),
            None => (Implementation::Kafka, self.kafka),
        }
    }

    /// Runs a script at each version that it covers. Returns a line for each difference.
    pub fn run(&self, covers: impl Fn(ApiKey, i16) -> bool, script: impl Fn(&mut Peer)) -> String {
        let (kafka, tested) = ((Implementation::Kafka, self.kafka), self.tested());
        let mut versions = advertised(tested.1);
        versions.retain(|&(api, version)| covers(api, version));
        assert!(!versions.is_empty(), "no advertised version is covered");

        let mut differences = BTreeMap::<_, Vec<i16>>::new();
        for (api, version) in versions {
            let answers_of = |(implementation, address)| {
                println!("{api:?} v{version} against {implementation:?}");
                let mut peer = Peer::new(implementation, address, api, version);
                script(&mut peer);
                peer.finish()
            };
            let [mut expected, found] = [kafka, tested].map(answers_of);
            // Kafka applies some changes after it has answered, so a case can outrun it. It is
            // asked once more, and corelog is not.
            if expected.differences(&found).into_iter().next().is_some() {
                expected = answers_of(kafka);
            }
            if env::var_os("SHOW_ANSWERS").is_some() {
                println!("{expected}");
            }
            for difference in expected.differences(&found) {
                differences.entry(difference).or_default().push(version);
            }
        }

        let mut report = String::new();
        for (difference, versions) in differences {
            writeln!(report, "{difference} at versions {versions:?}").unwrap();
        }
        report
    }
}
