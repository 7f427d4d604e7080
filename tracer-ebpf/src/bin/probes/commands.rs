//! The start and end of removal commands.
//!
//! A busy `multipath -f` gives up without asking the kernel to remove anything, so the command
//! itself is the only sign of the attempt.
//!
//! The agent attaches each of these programs several times, since the kernel may skip any one
//! instance. They run one after another in the same task, and only the first to run sends a record.

use aya_ebpf::EbpfContext as _;
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use tracer_ebpf::hook::HookId;
use tracer_ebpf::record::{Command, LONG_ARGUMENTS, SHORT_ARGUMENTS, kind};

use crate::calls::fired;
use crate::cgroups::send_cgroups;
use crate::memory::{field, setting};
use crate::output::{REMOVALS, count_lost, send, send_with};
use crate::pids::process_of;

/// The bit of `CAP_SYS_ADMIN` in
/// <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/capability.h>.
const CAP_SYS_ADMIN: u64 = 1 << 21;

/// The processes whose exit the agent is waiting for, each with a mark of its reported exec.
#[map]
static RUNNING: HashMap<u32, u64> = HashMap::with_max_entries(4096, 0);

/// The first eight bytes of a process name, as one word.
const fn word(name: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    let mut index = 0;
    while index < name.len() && index < 8 {
        bytes[index] = name[index];
        index += 1;
    }
    u64::from_ne_bytes(bytes)
}

/// Whether the name starts like that of a removal tool. The agent checks the rest.
fn is_tool(name: [u8; 16]) -> bool {
    let [start @ .., _, _, _, _, _, _, _, _] = name;
    let start = u64::from_ne_bytes(start);
    start == const { word(b"multipath") }
        || start == const { word(b"dmsetup") }
        || start == const { word(b"kpartx") }
        || start == const { word(b"cryptsetup") }
        || start == const { word(b"lvm") }
        || start == const { word(b"lvchange") }
        || start == const { word(b"lvremove") }
        || start == const { word(b"vgchange") }
        || start == const { word(b"vgremove") }
        || start == const { word(b"rbd") }
        || start == const { word(b"rbd-nbd") }
        || start == const { word(b"mdadm") }
        || start == const { word(b"zpool") }
        || start == const { word(b"losetup") }
}

/// Whether the task may remove devices. Root of a user namespace does not count.
/// See `ctl_ioctl` in <https://github.com/torvalds/linux/blob/v6.12/drivers/md/dm-ioctl.c>.
pub fn administers_node(task: u64) -> bool {
    let cred = field(task, setting!(task_cred));
    let user_namespace = field(cred, setting!(cred_user_namespace));
    field::<u64>(cred, setting!(cred_capabilities)) & CAP_SYS_ADMIN != 0
        && field::<u32>(user_namespace, setting!(user_namespace_level)) == 0
}

/// `sched_process_exec(task, old_pid, binprm)`
/// See <https://github.com/torvalds/linux/blob/v6.12/include/trace/events/sched.h>.
#[raw_tracepoint]
fn command_started(context: RawTracePointContext) -> u32 {
    fired(HookId::CommandStarted);
    let (task, binprm): (u64, u64) = (context.arg(0), context.arg(2));
    if !context.command().is_ok_and(is_tool) || !administers_node(task) {
        return 0;
    }
    // `self_exec_id` rises with each exec, of which a wrapper makes several. The address tells
    // this task from an earlier one with the same pid, whose exit was not seen.
    let counter = match setting!(task_exec_extension) {
        0 => task,
        extension => field(task, extension),
    };
    let exec = task.wrapping_add(field::<u32>(counter, setting!(task_exec_id)).into());
    // SAFETY: only this process touches its entry, and exec has left it one thread.
    if unsafe { RUNNING.get(context.tgid()) } == Some(&exec) {
        return 0;
    }
    if RUNNING.insert(context.tgid(), exec, 0).is_err() {
        count_lost();
        return 0;
    }
    send_cgroups();
    let mm = field(task, setting!(task_mm));
    let start: u64 = field(mm, setting!(mm_arg_start));
    let length = field::<u64>(mm, setting!(mm_arg_end)).wrapping_sub(start);
    if length < SHORT_ARGUMENTS as u64 {
        send_command::<SHORT_ARGUMENTS>(task, binprm, start, length);
    } else {
        send_command::<LONG_ARGUMENTS>(task, binprm, start, length);
    }
    if setting!(verbose) != 0 {
        debug!(&context, "pid {} runs a storage tool", context.tgid());
    }
    0
}

#[inline(never)]
fn send_command<const N: usize>(task: u64, binprm: u64, start: u64, length: u64) {
    send_with(&REMOVALS, kind::COMMAND_STARTED, |body: &mut Command<N>| {
        let fs = field(task, setting!(task_fs));
        body.directories[0] = field(fs, setting!(fs_root));
        body.directories[1] = field(fs, setting!(fs_cwd));
        let mut ancestor = task;
        for pid in &mut body.ancestors {
            ancestor = field(ancestor, setting!(task_parent));
            *pid = process_of(ancestor);
        }
        // A script gets another `interp`: see `load_script` in
        // <https://github.com/torvalds/linux/blob/v6.12/fs/binfmt_script.c>.
        let program: u64 = field(binprm, setting!(binprm_interpreter));
        body.script = (program != field(binprm, setting!(binprm_filename))).into();
        body.length = length as u32;
        // The barrier keeps the mask, which is the bound that the verifier follows.
        let wanted = core::hint::black_box(length.min(N as u64 - 1)) & (N as u64 - 1);
        let arguments = body.arguments.as_mut_ptr().cast();
        // SAFETY: `wanted` is below the size of the destination. exec has just written the source.
        unsafe { bpf_probe_read_user(arguments, wanted as u32, start as *const _) };
    });
}

/// `sched_process_exit(task, …)`, for each thread. Only a leader's id is in the map.
/// `do_exit` has set `exit_code` by then:
/// <https://github.com/torvalds/linux/blob/v6.12/kernel/exit.c>.
#[raw_tracepoint]
fn command_ended(context: RawTracePointContext) -> u32 {
    fired(HookId::CommandEnded);
    if RUNNING.get_ptr(context.pid()).is_some() {
        // The entry is there, and only this task removes it.
        let _ = RUNNING.remove(context.pid());
        let status: i32 = field(context.arg(0), setting!(task_exit_code));
        send(&REMOVALS, kind::COMMAND_ENDED, i64::from(status));
    }
    0
}
