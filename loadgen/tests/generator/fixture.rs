//! A corelog process, and runs of the generator against it.

use std::io::{BufRead, BufReader, Lines};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

const GENERATOR: &str = env!("CARGO_BIN_EXE_corelog-loadgen");

/// A child process that is killed when dropped.
struct Process {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
}

impl Process {
    fn start(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let mut child = child.expect("both binaries are built by `cargo test --workspace`");
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        Self { child, log }
    }

    /// Reads the log up to a line with `text`; false if the process ends first.
    fn says(&mut self, text: &str) -> bool {
        self.log.any(|line| line.unwrap().contains(text))
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub fn free_address() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().to_string()
}

fn folder() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub struct Broker {
    process: Process,
    pub address: String,
    pub http: String,
    data: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        Self::configured(None, &[])
    }

    /// Its listener is named CLIENTS. `further` settings overrule the others.
    pub fn configured(advertised: Option<&str>, further: &[String]) -> Self {
        // Another test may take a free port before the broker does.
        let attempt = |_| {
            let (address, http, data) = (free_address(), free_address(), folder());
            let settings = [
                format!("listeners=CLIENTS://{address}"),
                format!(
                    "advertised.listeners=CLIENTS://{}",
                    advertised.unwrap_or(&address)
                ),
                format!("corelog.http.listener={http}"),
                format!("log.dirs={}", data.path().display()),
                "listener.security.protocol.map=CLIENTS:PLAINTEXT".to_owned(),
                "inter.broker.listener.name=CLIENTS".to_owned(),
                "corelog.shards=2".to_owned(),
                "group.initial.rebalance.delay.ms=0".to_owned(),
                "offsets.topic.num.partitions=4".to_owned(),
                "transaction.state.log.num.partitions=4".to_owned(),
            ];
            let overrides = settings
                .iter()
                .chain(further)
                .map(|setting| format!("--override={setting}"));
            let binary = Path::new(GENERATOR).with_file_name("corelog");
            let mut process = Process::start(Command::new(binary).arg("serve").args(overrides));
            process.says(" ready").then_some(Self {
                process,
                address,
                http,
                data,
            })
        };
        (0..3).find_map(attempt).expect("corelog starts")
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Starts the generator on this broker, with short runs unless `arguments` say otherwise.
    pub fn start_load(&self, arguments: &str) -> Load {
        let (command, rest) = arguments.split_once(' ').unwrap_or((arguments, ""));
        Load::start(&format!(
            "{command} -b {} -d 200ms -w 50ms {rest}",
            self.address
        ))
    }

    pub fn load(&self, arguments: &str) -> Ended {
        self.start_load(arguments).finish()
    }

    /// Produces 100 records to a topic that stays, and returns its name.
    pub fn kept_topic(&self) -> String {
        let broker = format!("{},keep-topics=true", self.address);
        let log = Load::start(&format!("run -b {broker} --records 100 --partitions 2"))
            .finish()
            .clean()
            .log;
        let name = log
            .split_whitespace()
            .find(|word| word.starts_with("loadgen-"));
        name.unwrap().to_owned()
    }

    /// Whether any partition folder is of a generator's topic other than `kept`.
    pub fn has_topic_besides(&self, kept: &str) -> bool {
        let names = self
            .data
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        let mut names = names.map(|name| name.into_string().unwrap());
        names.any(|name| name.starts_with("loadgen-") && !name.starts_with(kept))
    }
}

pub struct Load {
    process: Process,
    output: TempDir,
}

impl Load {
    pub fn start(arguments: &str) -> Self {
        let (mut command, output) = (Command::new(GENERATOR), folder());
        command
            .args(arguments.split_whitespace())
            .arg("--output")
            .arg(output.path());
        Self {
            process: Process::start(&mut command),
            output,
        }
    }

    /// Waits for the progress line of a measured run's first second.
    pub fn await_first_second(&mut self) {
        assert!(self.process.says(" 1 s  produced"));
    }

    pub fn interrupt(&self) {
        self.process.signal(Signal::SIGINT);
    }

    pub fn finish(mut self) -> Ended {
        let log = (&mut self.process.log)
            .map(|line| line.unwrap() + "\n")
            .collect();
        let json = std::fs::read(self.output.path().join("report.json"));
        Ended {
            status: self.process.child.wait().unwrap().code().unwrap(),
            log,
            report: json.map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap()),
            output: self.output,
        }
    }
}

pub struct Ended {
    pub status: i32,
    pub log: String,
    pub report: Value,
    output: TempDir,
}

impl Ended {
    #[track_caller]
    pub fn clean(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.log);
        self
    }

    /// The first run of a cell.
    pub fn run(&self, cell: usize) -> &Value {
        &self.report["cells"][cell]["runs"][0]
    }

    #[track_caller]
    pub fn figure(&self, cell: usize, key: &str) -> f64 {
        let figure = self.run(cell)["figures"][key].as_f64();
        figure.unwrap_or_else(|| panic!("cell {cell} has no {key}:\n{}", self.log))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.output.path().join(name)
    }
}

/// The faults of a run that has `records` of one kind, and no other.
pub fn only(kind: &str, records: u64) -> Value {
    let mut faults =
        json!({"lost": 0, "duplicated": 0, "reordered": 0, "corrupt": 0, "uncommitted": 0});
    faults[kind] = records.into();
    faults
}

#[track_caller]
pub fn assert_refused(ended: Ended, cause: &str) {
    let log = &ended.log;
    assert_eq!((ended.status, log.lines().count()), (2, 1), "{log}");
    assert!(log.starts_with("error: ") && log.contains(cause), "{log}");
    assert!(ended.report.is_null());
}
