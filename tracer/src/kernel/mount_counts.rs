//! A mount's own count of its references, which each processor keeps a part of. See
//! `mnt_get_count` in <https://github.com/torvalds/linux/blob/v6.12/fs/namespace.c>.

use super::{Address, Kernel};

impl Kernel {
    /// What each processor adds to a per-CPU pointer. `threads` has a thread of each processor that
    /// has ever been online.
    ///
    /// The kernel's table of these has no address that BTF gives. The reader shows one processor's,
    /// and the others are as far from it as their run queues are.
    pub fn per_cpu_offsets(&self, threads: &[Address]) -> Option<Vec<u64>> {
        let (layout, own) = (&self.layout, self.memory.processor()?);
        let counts = layout.groups.mount_counts.get()?;
        let pointer = self.pointer(
            self.own_file(own.map)?,
            &[layout.file_private, counts.map_values],
        )?;
        let mut queues = self.pointers(
            &self.pointers(threads, counts.task_queue),
            counts.queue_processor,
        );
        queues.sort_unstable();
        queues.dedup();
        let numbers = self.rows(&queues, [counts.processor_number]);
        let numbers: Vec<_> = numbers
            .into_iter()
            .map(|row| Some(row?[0].u32()))
            .collect::<Option<_>>()?;
        let own_queue = queues[numbers.iter().position(|&number| number == own.number)?];
        let base = own
            .value
            .0
            .wrapping_sub(pointer.0)
            .wrapping_sub(own_queue.0);
        Some(
            queues
                .iter()
                .map(|queue| queue.0.wrapping_add(base))
                .collect(),
        )
    }

    /// The parts are not read at one instant, so the count of a mount in heavy use can be off.
    pub fn mount_counts(&self, mounts: &[Address], offsets: &[u64]) -> Option<Vec<u32>> {
        let (layout, counts) = (&self.layout, self.layout.groups.mount_counts.get()?);
        let (taken, counters) = (
            counts.count_taken,
            self.pointers(mounts, counts.mount_counts),
        );
        let mut sums = vec![0_u32; mounts.len()];
        for offset in offsets {
            let parts: Vec<_> = counters
                .iter()
                .map(|it| Address(it.0.wrapping_add(*offset)))
                .collect();
            let rows = self.rows(&parts, [taken, layout.count_dropped.unwrap_or(taken)]);
            for (sum, row) in sums.iter_mut().zip(rows) {
                let [taken, dropped] = row?;
                let dropped = layout.count_dropped.map_or(0, |_| dropped.u32());
                *sum = sum.wrapping_add(taken.u32()).wrapping_sub(dropped);
            }
        }
        Some(
            sums.into_iter()
                .map(|sum| sum.cast_signed().max(0).cast_unsigned())
                .collect(),
        )
    }
}
