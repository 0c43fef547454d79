//! Other processes, and what they cost.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// A child that ends when this is dropped.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A running `pawl broker`.
pub struct BrokerProcess {
    child: Owned,
    pub address: String,
    /// From before the process existed to its first answer.
    pub ready_after: Duration,
}

impl BrokerProcess {
    /// `partitions` is for topics that are created on first use.
    pub fn start(pawl: &Path, directory: Option<&Path>, partitions: i32) -> Result<Self> {
        Self::advertising(None, pawl, directory, partitions)
    }

    /// Starts one that sends its clients to a proxy, if there is one.
    pub fn advertising(
        proxy: Option<SocketAddr>,
        pawl: &Path,
        directory: Option<&Path>,
        partitions: i32,
    ) -> Result<Self> {
        let mut command = Command::new(pawl);
        command.args(["broker", "--listen", "127.0.0.1:0", "--partitions", &partitions.to_string()]);
        if let Some(directory) = directory {
            command.arg("--data-dir").arg(directory);
        }
        if let Some(proxy) = proxy {
            command.arg(format!("--advertise={proxy}"));
        }
        let start = Instant::now();
        let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut child =
            Owned(child.with_context(|| format!("cannot run {}; build it first", pawl.display()))?);

        let line = child.0.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next());
        let address = line.context("the broker did not start")??.replace("Listening on ", "");
        let mut stream = TcpStream::connect(&address)?;
        let api_versions_request = [0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 0, 0, 0];
        stream.write_all(&api_versions_request)?;
        stream.read_exact(&mut [0; 4])?;
        Ok(Self { child, address, ready_after: start.elapsed() })
    }

    pub fn id(&self) -> u32 {
        self.child.0.id()
    }
}

pub fn pawl_beside_this_program() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("pawl"))
}

/// A program of the repository that this was built from.
pub fn script(path: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path))
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// User and system time, of all its threads.
pub fn cpu_time(process: u32) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, from_third) = stat.rsplit_once(") ").context("/proc has an unknown layout")?;
    let ticks = from_third.split(' ').skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64))
}

/// A line of `/proc/PID/status`: `VmRSS` is what is resident now, and `VmHWM` its peak.
pub fn memory_mib(process: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(kib.context("/proc has an unknown layout")?.parse::<f64>()? / 1024.0)
}
