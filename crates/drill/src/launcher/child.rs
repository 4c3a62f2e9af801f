//! Child processes that end when their owner is dropped and, on Linux, when this process dies in any way.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus};
use std::sync::{LazyLock, mpsc};
use std::thread;

use rustix::process::{Pid, Signal};

#[derive(Debug)]
pub struct Child(process::Child);

type Order = (Command, mpsc::SyncSender<io::Result<Child>>);

/// Linux sends the parent-death signal when the spawning *thread* ends, so one that never does spawns them all.
static SPAWNER: LazyLock<mpsc::SyncSender<Order>> = LazyLock::new(|| {
    let (orders, queue) = mpsc::sync_channel::<Order>(0);
    thread::spawn(move || {
        for (mut command, reply) in queue {
            let child = command.spawn().map(Child);
            // The command holds the child's ends of any pipes.
            drop(command);
            drop(reply.send(child));
        }
    });
    orders
});

impl Child {
    /// The child gets a process group of its own, so that Ctrl-C reaches its owner alone.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        command.process_group(0);
        #[cfg(target_os = "linux")]
        die_with_parent(&mut command);
        let (reply, child) = mpsc::sync_channel(1);
        SPAWNER.send((command, reply)).expect("the spawner never ends");
        child.recv().expect("the spawner answers every order")
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("nothing else reaps our children")
    }

    /// Does nothing once the child has ended, since its id may then be another process's.
    pub fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            rustix::process::kill_process(Pid::from_child(&self.0), signal).expect("an unreaped child takes signals");
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        drop(self.0.wait());
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "only the child can ask for a parent-death signal, between fork and exec")]
fn die_with_parent(command: &mut Command) {
    let parent = rustix::process::getpid();
    let ask = move || {
        // SIGKILL ends a child that is stopped, too.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(ask) };
}
