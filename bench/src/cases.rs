//! What is timed. The client reads a case's name word by word.

const K: usize = 1 << 10;
const M: usize = 1 << 20;

const MPI_SIZES: &[usize] = &[8, 4 * K, 64 * K, M];

const TABLE: &[(&str, &[usize])] = &[
    ("shm-tag-pingpong", &[0, 100, 3000, 20_000, 100_000, 3 * M]),
    ("shm-tag-flood", &[8, 1000, 12 * K, 300_000]),
    ("shm-tag-pingpong-touched", &[2 * K, 50_000, M, 256 * M]),
    ("shm-tag-pingpong-unaligned", &[5001, 700_001]),
    ("shm-tag-exchange-touched", &[64, 30_000, 2 * M]),
    ("shm-tag-unexpected", &[16, 6000, 200_000]),
    ("shm-tag-backlog", &[10_000, 100_000]),
    ("shm-tag-pingpong-wakeup", &[8, 200_000]),
    ("shm-tag-pingpong-iov", &[800, 500_000]),
    ("shm-tag-pingpong-generic", &[2000, 500_000]),
    ("shm-tag-pingpong-locked", &[8]),
    ("shm-tag-pingpong-idle", &[8]),
    ("shm-tag-pingpong-crossed", &[8]),
    ("shm-sync-pingpong", &[8]),
    ("shm-am-pingpong", &[8, 5000, 400_000]),
    ("shm-am-flood", &[8]),
    ("shm-stream-pingpong", &[8, 400_000]),
    ("shm-put", &[8, 400_000]),
    ("shm-put-flood", &[8]),
    ("shm-put-flood-allocated", &[8]),
    ("shm-get", &[8, 40_000]),
    ("shm-fadd", &[8]),
    ("shm-fadd-allocated", &[8]),
    ("nocma-tag-pingpong-touched", &[100_000, 4 * M]),
    ("nocma-tag-flood", &[M]),
    ("tcp-tag-pingpong", &[1, 10_000, 3 * M]),
    ("tcp-tag-flood", &[100, 40_000]),
    ("tcp-tag-exchange-touched", &[300_000]),
    ("tcp-tag-pingpong-wakeup", &[8]),
    ("tcp-tag-pingpong-crossed", &[8]),
    ("tcp-am-flood", &[64]),
    ("tcp-stream-flood", &[2000]),
    ("tcp-put-flood", &[8]),
    ("tcp-get", &[200_000]),
    ("crowd-setup", &[64]),
    ("crowd-memory", &[64]),
    ("crowd-fanin", &[64, 30_000]),
    ("crowd-alltoall", &[500]),
    ("threads-pingpong", &[8, 100_000]),
    ("threads-pingpong-locked", &[8]),
    ("threads-flood-locked", &[300]),
    ("rust-tag-pingpong", &[8, 100_000]),
    ("rust-tag-flood", &[200]),
    ("openmpi-pingpong", MPI_SIZES),
    ("openmpi-flood", MPI_SIZES),
    ("openmpi-allreduce", MPI_SIZES),
    ("openmpi-alltoall", MPI_SIZES),
    ("mpich-pingpong", MPI_SIZES),
    ("mpich-flood", MPI_SIZES),
    ("mpich-allreduce", MPI_SIZES),
    ("mpich-alltoall", MPI_SIZES),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Pair,
    Crowd,
    Threads,
    /// Ours through the Rust API, and the peers as `Pair`.
    Rust,
    OpenMpi,
    Mpich,
}

/// One run of a client.
pub struct Case {
    pub name: &'static str,
    pub sizes: Vec<usize>,
    pub client: Client,
    pub transports: &'static str,
}

/// Each of `wanted` is the start of some names, or a whole name and any size. None stands for all.
pub fn chosen(wanted: &[String]) -> Vec<Case> {
    let mut cases = Vec::new();
    for &(name, sizes) in TABLE {
        let (client, transports) = match name.split('-').next() {
            Some("nocma") => (Client::Pair, "posix,sysv,self"),
            Some("tcp") => (Client::Pair, "tcp"),
            Some("crowd") => (Client::Crowd, "sm,self"),
            Some("threads") => (Client::Threads, "sm,self"),
            Some("rust") => (Client::Rust, "sm,self"),
            Some("openmpi") => (Client::OpenMpi, "sm,self"),
            Some("mpich") => (Client::Mpich, "sm,self"),
            _ => (Client::Pair, "sm,self"),
        };
        let sizes_for =
            |wanted: &String| match wanted.rsplit_once('-').map(|(start, end)| (start, end.parse())) {
                Some((start, Ok(size))) if start == name => vec![size],
                _ if name.starts_with(wanted) => sizes.to_vec(),
                _ => Vec::new(),
            };
        let sizes =
            if wanted.is_empty() { sizes.to_vec() } else { wanted.iter().flat_map(sizes_for).collect() };
        // An MPI takes far longer to start than to time a size.
        let together = if matches!(client, Client::OpenMpi | Client::Mpich) { MPI_SIZES.len() } else { 1 };
        cases.extend(sizes.chunks(together).map(|sizes| Case {
            name,
            sizes: sizes.to_vec(),
            client,
            transports,
        }));
    }
    cases
}
