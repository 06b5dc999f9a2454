//! `hopt pool`, and what `--pool` adds to `hopt tune`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use hopt_passes::machine::Machine;

use super::{Console, output, table};
use crate::codegen::{Options, target};
use crate::diagnostic::Reporter;
use crate::pool::{self, Access, Address, Connection, Dispatcher, Exit, Heartbeat, Member};
use crate::pool::{Profile, Roster, Search, Tally};
use crate::system::process::ignore_closed_pipes;

/// The most workers that the progress line names.
const MAX_SHOWN: usize = 16;

/// Shares the measuring for `hopt tune --pool` among machines, through a NATS server
#[derive(clap::Subcommand)]
#[command(after_help = "Examples, with `nats-server --jetstream` running on HOST:
  hopt pool join nats://HOST:4222
  hopt pool status nats://HOST:4222
  hopt tune model.onnx --pool nats://HOST:4222 --cpu neoverse-n1 --time 10m --log model.jsonl")]
pub enum Command {
    /// Measures candidates on this computer for the pool's tuners, until it is stopped
    Join {
        /// The server, as nats://HOST:PORT or tls://HOST:PORT
        #[arg(value_name = "URL")]
        pool: String,
        /// The CPU to take jobs for, by LLVM's name or a machine file [default: the host]
        #[arg(long, value_name = "NAME|FILE", value_parser = target::from_flag)]
        cpu: Option<Machine>,
        /// What the status and the tuners call this worker [default: HOST:PID]
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        name: Option<String>,
        #[command(flatten)]
        login: LoginFlags,
    },
    /// Lists the workers, their CPUs, and the trials that each has done
    Status {
        /// The server, as nats://HOST:PORT or tls://HOST:PORT
        #[arg(value_name = "URL")]
        pool: String,
        #[command(flatten)]
        login: LoginFlags,
    },
}

#[derive(clap::Args)]
#[group(requires = "pool")]
#[command(next_help_heading = "Logging in to the pool")]
pub struct LoginFlags {
    /// A file with the server's token [default: HOPT_POOL_TOKEN, or HOPT_POOL_USER and HOPT_POOL_PASSWORD]
    #[arg(long, value_name = "FILE", conflicts_with = "creds")]
    token_file: Option<PathBuf>,
    /// A NATS credentials file, with a user's JWT and seed
    #[arg(long, value_name = "FILE")]
    creds: Option<PathBuf>,
    /// Use TLS, and trust these certificates in place of the system's
    #[arg(long, value_name = "FILE.pem")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and show the server this certificate
    #[arg(long, value_name = "FILE.pem", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of that certificate
    #[arg(long, value_name = "FILE.pem", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl LoginFlags {
    /// The URL is parsed here, since clap would quote a bad one, with any secret that it has.
    fn connect(&self, url: &str, reporter: &Reporter) -> Result<Connection> {
        let access = Access {
            token_file: self.token_file.clone(),
            credentials_file: self.creds.clone(),
            authority: self.tls_ca.clone(),
            identity: self.tls_cert.clone().zip(self.tls_key.clone()).map(Into::into),
        };
        // A server that goes away would otherwise end the process.
        ignore_closed_pipes();
        Connection::open(&url.parse()?, &access, reporter)
    }
}

/// A URL in the wrong place would be quoted as an unknown argument, or as a missing file.
pub fn check_for_logins(arguments: &[OsString]) -> Result<()> {
    arguments.iter().try_for_each(|it| Address::check_has_no_login(&it.to_string_lossy()))
}

static EXIT: OnceLock<Exit> = OnceLock::new();

/// If this process is a worker, takes it out of its pool. It is called before a signal ends it.
pub fn leave() {
    EXIT.get().inspect(|exit| exit.leave());
}

/// `worker` runs `hopt worker`.
pub fn run(command: &Command, worker: process::Command, console: &Console) -> Result<()> {
    match command {
        Command::Join { pool, cpu, name, login } => {
            let machine = cpu.unwrap_or_else(target::host);
            target::check_features(&machine, &Vec::from_iter(machine.isa.extras()))?;
            let connection = login.connect(pool, &console.reporter)?;
            let profile = Profile::new(name.as_deref(), &machine);
            let Profile { name, cpu, .. } = &profile;
            let greeting = format!("{name} measures for {cpu} at {}\n", connection.address);
            let mut member = Member::join(connection, profile)?;
            EXIT.get_or_init(|| member.exit());
            output::note(&greeting);
            let Err(error) = pool::serve(&mut member, worker);
            leave();
            Err(error)
        }
        Command::Status { pool, login } => {
            let connection = login.connect(pool, &console.reporter)?;
            output::print(&status(&Roster::new(&connection)?.settled()?))
        }
    }
}

fn status(workers: &[Heartbeat]) -> String {
    if workers.is_empty() {
        return "The pool has no workers.\n".into();
    }
    let row = |Heartbeat { profile, trials, holding, .. }: &Heartbeat| {
        let Profile { name, version, cpu, cores, .. } = profile.clone();
        let state = if holding.is_some() { "busy" } else { "idle" };
        vec![name, cpu, cores.to_string(), version, trials.to_string(), state.into()]
    };
    let mut rows = vec![table::titles(["worker", "CPU", "cores", "hopt", "trials", "state"])];
    rows.extend(workers.iter().map(row));
    table::plain(&rows, &[0, 1, 3, 5])
}

#[derive(clap::Args)]
#[command(next_help_heading = "Measuring in a pool")]
pub struct TuneFlags {
    /// Measure on the workers for --cpu that have joined this server: nats://HOST:PORT or tls://HOST:PORT
    #[arg(long, value_name = "URL", conflicts_with = "device")]
    pool: Option<String>,
    /// How long a search waits once it has lost the server, or its last worker
    #[arg(long, value_name = "TIME", value_parser = super::tune::duration)]
    #[arg(default_value = "30s", requires = "pool")]
    pool_wait: Duration,
    #[command(flatten)]
    login: LoginFlags,
}

/// A pool that has workers for a search's CPU.
pub struct Pool {
    connection: Connection,
    roster: Roster,
    machine: Machine,
    threads: i64,
    patience: Duration,
}

impl TuneFlags {
    /// Gives `options` the workers' own machine, unless the user has given a machine file.
    pub fn open(&self, options: &mut Options, reporter: &Reporter) -> Result<Option<Pool>> {
        let Some(url) = &self.pool else { return Ok(None) };
        let connection = self.login.connect(url, reporter)?;
        let (asked, threads) = (options.cpu_or_host(), options.threads);
        let roster = Roster::new(&connection)?;
        let theirs = roster.machine(asked.name)?;
        let machine = if target::named(asked.name) == Ok(asked) { theirs } else { asked };
        options.cpu = Some(machine);
        for Heartbeat { profile: Profile { name, cores, .. }, .. } in roster.crew(machine.name) {
            if (cores as i64) < threads {
                reporter
                    .warn(format!("the worker {name} has fewer cores than {threads} threads need"));
            }
        }
        Ok(Some(Pool { connection, roster, machine, threads, patience: self.pool_wait }))
    }
}

impl Pool {
    /// For the workloads with these keys. `limit` is for one candidate.
    pub fn dispatcher(&self, log: &Path, keys: &[String], limit: Duration) -> Result<Dispatcher> {
        let Pool { machine, threads, patience, .. } = *self;
        let name = Search::name_for(log, machine.name, threads, keys);
        Dispatcher::new(&self.connection, &self.roster, Search { name, machine, limit, patience })
    }

    /// What the progress line says of the workers.
    pub fn progress(&self, tally: &Tally) -> String {
        let (cpu, crew) = (self.machine.name, self.roster.crew(self.machine.name));
        let trials = |worker: &Heartbeat| format!("{} {}", worker.profile.name, tally.of(worker));
        let each = Vec::from_iter(crew.iter().take(MAX_SHOWN).map(trials)).join(", ");
        match crew.len() {
            0 => format!("no {cpu} worker"),
            1 => format!("1 {cpu} worker: {each}"),
            count @ ..=MAX_SHOWN => format!("{count} {cpu} workers: {each}"),
            count => format!("{count} {cpu} workers: {each}, ..."),
        }
    }
}

/// The end of the report.
pub fn report(tally: &Tally) -> String {
    let mut rows = vec![table::titles(["worker", "trials"])];
    rows.extend(tally.all().into_iter().map(|(name, trials)| vec![name, trials.to_string()]));
    if rows.len() > 1 { table::plain(&rows, &[0]) } else { String::new() }
}
