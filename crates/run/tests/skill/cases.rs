//! What a job is given, what it can leave, and how it ends.

use std::fs::{self, File, Permissions};
use std::future::{pending, ready};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use proxenos_policy::Origin;
use proxenos_proto::name::Name;
use proxenos_proto::{Reason, Result};
use proxenos_run::Caller;
use proxenos_run::skill::{Finished, Job, Stdout, Workspace};
use proxenos_store::{Identity, Store};
use tempfile::TempDir;

const ORDINARY_UID: u32 = 23456;
const LIMIT: u64 = 4 << 20;

pub fn play_all() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    macro_rules! play {
        ($($case:ident,)+) => {$(
            runtime.block_on($case(&World::new()));
            println!("test {} ... ok", stringify!($case));
        )+};
    }
    play! {
        text_and_files_go_in_and_come_out,
        a_skill_sees_its_script_and_nothing_else_of_the_host,
        long_or_binary_output_becomes_a_file,
        unread_input_holds_nothing_up,
        only_regular_files_leave_whatever_their_modes,
        too_much_output_ends_the_run,
        so_does_a_large_file_that_was_removed_while_open,
        a_stopped_program_is_killed_if_it_stays,
        a_program_that_did_not_start_is_told_from_one_that_failed,
        a_workspace_goes_whatever_was_left_in_it,
        many_jobs_at_once_leave_no_descriptor_and_no_process,
    }
    if rustix::process::geteuid().is_root() {
        println!("passed as root; now as an ordinary user");
        let place = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        let copy = place.path().join("test");
        fs::copy("/proc/self/exe", &copy).unwrap();
        assert!(Command::new(copy).uid(ORDINARY_UID).gid(ORDINARY_UID).status().unwrap().success());
    }
}

struct World {
    store: Store,
    identity: Identity,
    caller: Caller,
    _root: TempDir,
}

impl World {
    fn new() -> World {
        let root = tempfile::tempdir().unwrap();
        let [directory, home, state] = ["project", "home", "state"].map(|name| root.path().join(name));
        [&directory, &home].into_iter().for_each(|path| fs::create_dir(path).unwrap());
        let store = Store::open(&state).unwrap();
        let variables = [("PATH", "/usr/bin:/bin"), ("TOKEN", "s3cret")]
            .map(|(name, value)| (name.into(), value.into()))
            .into();
        let caller =
            Caller { directory, home, default_state: state.clone(), state, variables, ..Caller::default() };
        World { identity: store.identity_or_create(&Name::default()).unwrap(), store, caller, _root: root }
    }

    fn workspace(&self) -> Workspace {
        Workspace::new(&self.caller.state, "ada").unwrap()
    }

    fn job(&self, run: &str, stdin: &[u8]) -> Job {
        let file = format!(
            "apiVersion: proxenos/v1\nskills: [{{ id: a, run: {run}, limits: {{ max_duration_seconds: 60 }} }}]"
        );
        let origin = Origin {
            name: "agent.yaml".into(),
            dir: self.caller.directory.clone(),
            home: self.caller.home.clone(),
        };
        Job {
            policy: proxenos_policy::parse(file.as_bytes(), &origin).unwrap().skills[0]
                .policy()
                .unwrap()
                .clone(),
            caller: self.caller.clone(),
            stdin: stdin.into(),
            conversation: Vec::new(),
            variables: vec![("PROXENOS_TASK".into(), "t1".into())],
            max_output_bytes: LIMIT,
        }
    }

    fn script(&self, script: &str, stdin: &[u8]) -> Job {
        fs::write(self.caller.directory.join("skill.sh"), script).unwrap();
        self.job("[sh, skill.sh]", stdin)
    }

    async fn run(
        &self,
        job: Job,
        workspace: &Workspace,
        stop: impl Future<Output = ()> + Send,
    ) -> Result<Finished> {
        job.prepare(workspace, proxenos_run::skill::Launched::new()?)?
            .run(self.store.clone(), self.identity.clone(), stop)
            .await
    }

    async fn shell(&self, script: &str, workspace: &Workspace) -> Finished {
        self.run(self.script(script, b""), workspace, pending()).await.unwrap()
    }

    fn workspaces(&self, owner: &str) -> usize {
        count(self.caller.state.join("work").join(owner))
    }
}

async fn text_and_files_go_in_and_come_out(world: &World) {
    let workspace = world.workspace();
    workspace.create_input("a.txt").unwrap().write_all(b"one").unwrap();
    workspace.create_input("../a.txt").unwrap().write_all(b"two").unwrap();
    let script = "wc -w; echo $PROXENOS_TASK; cd $PROXENOS_OUT; mkdir d; cp $PROXENOS_IN/a.txt z; cp $PROXENOS_IN/a-2.txt d";
    let finished = world.run(world.script(script, b"x y z"), &workspace, pending()).await.unwrap();
    assert_eq!(text(&finished), "3\nt1\n");
    assert_eq!(outputs(&workspace), ["d/a-2.txt=two", "z=one"]);
}

async fn a_skill_sees_its_script_and_nothing_else_of_the_host(world: &World) {
    fs::write(world.caller.directory.join("private"), "").unwrap();
    fs::write(world.caller.home.join(".gitconfig"), "[user]\nname = Ada\n").unwrap();
    let script = format!(
        "ls -A; cat /etc/gitconfig; echo \"[$TOKEN]\"; ls /proxenos; test -e {} && echo state\n\
         touch skill.sh && echo script; touch $PROXENOS_IN/new && echo input; true",
        world.caller.state.display()
    );
    assert_eq!(
        text(&world.shell(&script, &world.workspace()).await),
        "skill.sh\n[]\nconversation.jsonl\nin\nout\n"
    );
}

async fn long_or_binary_output_becomes_a_file(world: &World) {
    let echo = async |bytes: &[u8]| {
        world.run(world.job("[cat]", bytes), &world.workspace(), pending()).await.unwrap()
    };
    assert_eq!(text(&echo(&[b'a'; 512 << 10]).await).len(), 512 << 10);
    for bytes in [vec![b'a'; (512 << 10) + 1], vec![0xff], (0..LIMIT).map(|n| (n % 251) as u8).collect()] {
        let Stdout::File(file) = echo(&bytes).await.stdout else {
            panic!("{} bytes became text", bytes.len())
        };
        assert!(read(file) == bytes);
    }
}

async fn unread_input_holds_nothing_up(world: &World) {
    let job = world.script("echo done", &vec![0; 8 << 20]);
    assert_eq!(text(&world.run(job, &world.workspace(), pending()).await.unwrap()), "done\n");
}

async fn only_regular_files_leave_whatever_their_modes(world: &World) {
    let (workspace, private) = (world.workspace(), world.caller.home.join("private"));
    fs::write(&private, "private").unwrap();
    let script = format!(
        "cd $PROXENOS_OUT; ln -s {} link; ln -s .. up; mkfifo fifo; mkdir d; printf x >d/f; chmod 0 d/f d .",
        private.display()
    );
    assert_eq!(text(&world.shell(&script, &workspace).await), "");
    assert_eq!(outputs(&workspace), ["d/f=x"]);
}

async fn too_much_output_ends_the_run(world: &World) {
    for (script, cause) in [
        ("yes", "bytes"),
        ("truncate -s 5M sparse", "bytes"),
        ("truncate -s 3M f; head -c 2M /dev/zero", "bytes"),
        ("trap '' TERM; mkdir d; chmod 300 d; head -c 5M /dev/zero >d/f; sleep 99", "bytes"),
        ("touch $(seq 257)", "256 files"),
        ("mkdir $(seq 1025); sleep 99", "1024 files"),
        ("mkdir -p $(yes long-name | head -200 | tr '\\n' /)", "a path"),
    ] {
        let workspace = world.workspace();
        let outcome = world.shell(&format!("cd $PROXENOS_OUT; {script}"), &workspace).await.outcome;
        let [error] = &outcome.errors[..] else { panic!("{script}: {outcome:?}") };
        assert_eq!((outcome.exit_code, error.reason), (124, Reason::FilesTooLarge), "{script}");
        assert!(error.message.contains(cause), "{script}: {error}");
        assert_eq!(workspace.outputs().unwrap_err().reason, Reason::FilesTooLarge);
    }
}

async fn so_does_a_large_file_that_was_removed_while_open(world: &World) {
    let script = "cd $PROXENOS_OUT; exec 3>x; rm x; head -c 5M /dev/urandom >&3; sleep 99";
    let outcome = world.shell(script, &world.workspace()).await.outcome;
    let [error] = &outcome.errors[..] else { panic!("{outcome:?}") };
    assert_eq!((outcome.exit_code, error.reason), (124, Reason::FilesTooLarge));
}

async fn a_stopped_program_is_killed_if_it_stays(world: &World) {
    let (workspace, job) =
        (world.workspace(), world.script("trap '' TERM; touch $PROXENOS_OUT/up; sleep 99", b""));
    let is_up = eventually(|| !workspace.outputs().unwrap().is_empty());
    let Finished { outcome, .. } = world.run(job, &workspace, is_up).await.unwrap();
    assert_eq!(
        (outcome.has_started, outcome.exit_code, outcome.errors[0].reason),
        (true, 137, Reason::Stopped)
    );
    assert_eq!(outcome.errors.len(), 1);
}

async fn a_program_that_did_not_start_is_told_from_one_that_failed(world: &World) {
    let workspace = world.workspace();
    let absent = world.run(world.job("[absent]", b""), &workspace, pending()).await;
    assert_eq!(absent.unwrap_err().reason, Reason::ProgramNotFound);
    let stopped = world.run(world.job("[cat]", b""), &workspace, ready(())).await;
    assert_eq!(stopped.unwrap_err().reason, Reason::Stopped);

    let failed = world.shell("echo out of  luck >&2; exit 125", &workspace).await;
    assert_eq!(
        (failed.outcome.has_started, failed.outcome.exit_code, &*failed.last_words),
        (true, 125, "out of luck")
    );
    fs::set_permissions(world.caller.directory.join("skill.sh"), Permissions::from_mode(0o755)).unwrap();
    let with_no_interpreter = world.run(world.job("[./skill.sh]", b""), &workspace, pending()).await.unwrap();
    assert_eq!(
        (with_no_interpreter.outcome.has_started, with_no_interpreter.outcome.exit_code),
        (false, 125)
    );
}

async fn a_workspace_goes_whatever_was_left_in_it(world: &World) {
    let (workspace, kept) = (world.workspace(), world.caller.home.join("kept"));
    fs::write(&kept, "").unwrap();
    let script = format!(
        "cd $PROXENOS_OUT; ln -s {} link; mkdir -p a/b; touch a/b/f; chmod 0 a/b a\n\
         mkdir -p $(yes d | head -3000 | tr '\\n' /)",
        world.caller.home.display()
    );
    world.shell(&script, &workspace).await;
    drop(workspace);
    eventually(|| world.workspaces("ada") == 0).await;
    assert!(kept.exists());

    let (crashed, _others) = (world.workspace(), Workspace::new(&world.caller.state, "bob").unwrap());
    crashed.create_input("a").unwrap();
    std::mem::forget(crashed);
    Workspace::sweep(&world.caller.state, "ada");
    eventually(|| world.workspaces("ada") == 0).await;
    assert_eq!(world.workspaces("bob"), 1);
}

async fn many_jobs_at_once_leave_no_descriptor_and_no_process(world: &World) {
    assert_eq!(text(&world.shell("echo warm", &world.workspace()).await), "warm\n");
    let before = count("/proc/self/fd");
    let spawn = |job: Job| {
        let workspace = world.workspace();
        tokio::spawn(job.prepare(&workspace, proxenos_run::skill::Launched::new().unwrap()).unwrap().run(
            world.store.clone(),
            world.identity.clone(),
            pending(),
        ))
    };
    let abandoned = spawn(world.job("[sleep, 99]", b""));
    let jobs: Vec<_> = (0..16).map(|n| spawn(world.job("[cat]", n.to_string().as_bytes()))).collect();
    for (n, job) in jobs.into_iter().enumerate() {
        assert_eq!(text(&job.await.unwrap().unwrap()), n.to_string());
    }
    abandoned.abort();
    eventually(|| count("/proc/self/fd") <= before && world.workspaces("ada") == 0).await;
    let waited = rustix::process::wait(rustix::process::WaitOptions::NOHANG);
    assert_eq!(waited.unwrap_err(), rustix::io::Errno::CHILD);
}

/// What a job that succeeded printed.
#[track_caller]
fn text(finished: &Finished) -> &str {
    match finished {
        Finished { outcome, stdout: Stdout::Text(text), .. }
            if outcome.exit_code == 0 && outcome.errors.is_empty() =>
        {
            text
        }
        _ => panic!("{finished:?}"),
    }
}

fn outputs(workspace: &Workspace) -> Vec<String> {
    let describe = |(name, file)| format!("{name}={}", String::from_utf8(read(file)).unwrap());
    workspace.outputs().unwrap().into_iter().map(describe).collect()
}

fn read(mut file: File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

fn count(directory: impl AsRef<Path>) -> usize {
    fs::read_dir(directory).unwrap().count()
}

async fn eventually(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
