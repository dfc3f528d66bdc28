//! The settings of the C implementation that have no meaning here. Sites' files are full of them, so they are
//! neither errors nor slips of the finger.

/// Settings that have no effect for one reason.
#[derive(Debug)]
pub struct Inert {
    /// Completes "it has no effect:".
    pub reason: &'static str,
    /// Each name may follow any of these.
    prefixes: &'static str,
    /// `*` is any name.
    names: &'static str,
}

impl Inert {
    /// `name` is without its `UCX_`.
    pub fn find(name: &str) -> Option<&'static Self> {
        INERT.iter().find(|inert| {
            let mut rests = inert.prefixes().filter_map(|prefix| name.strip_prefix(prefix));
            rests.any(|rest| inert.names().any(|name| name == rest || name == "*"))
        })
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &'static str> {
        self.prefixes.split(' ')
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split_whitespace()
    }
}

const NONE: &str = "";
const RDMA: &str = "IB_ RC_ UD_ DC_ RC_VERBS_ UD_VERBS_ RC_MLX5_ UD_MLX5_ DC_MLX5_ SRD_";
const ON_HOST: &str = "SELF_ SM_ MM_ POSIX_ SYSV_ XPMEM_ SCOPY_ CMA_ KNEM_";

const OWN_BUFFERS: &str = "the transport sizes its own buffers and queues";
const OWN_PROTOCOLS: &str =
    "the protocols are this library's own, and only UCX_RNDV_THRESH and the rails tune them";
const NO_HOOKS: &str =
    "no memory call is hooked, and a registration is reused only while it is provably valid";

pub const INERT: &[Inert] = &[
    Inert {
        reason: "no signal handler is installed, and no error aborts",
        prefixes: NONE,
        names: "HANDLE_ERRORS ERROR_SIGNALS ERROR_MAIL_TO ERROR_MAIL_FOOTER GDB_COMMAND DEBUG_SIGNO ASYNC_SIGNO
            ASYNC_MAX_EVENTS LOG_LEVEL_TRIGGER",
    },
    Inert {
        reason: "it is a means of debugging the C implementation",
        prefixes: NONE,
        names: "LOG_FILE_FILTER LOG_BUFFER LOG_DATA_SIZE LOG_PRINT_ENABLE MODULE_LOG_LEVEL MEMTRACK_DEST MEMTRACK_LIMIT
            STATS_DEST STATS_TRIGGER STATS_FILTER STATS_FORMAT MPOOL_FIFO ADDRESS_DEBUG_INFO MAX_WORKER_NAME
            MAX_WORKER_ADDRESS_NAME PROTO_INFO_DIR PRINT_TRANSPORT_TABLES FAILURE CM_FAILURE",
    },
    Inert { reason: "plugins of the C implementation do not fit; see UCX_MODULE_DIR", prefixes: NONE, names: "PLUGIN_PATH" },
    Inert {
        reason: "`ucx_vfs` finds the processes by itself",
        prefixes: "VFS_",
        names: "SOCK_PATH THREAD_AFFINITY",
    },
    Inert { reason: NO_HOOKS, prefixes: "MEM_", names: "*" },
    Inert {
        reason: NO_HOOKS,
        prefixes: " IB_",
        names: "MEMTYPE_CACHE RCACHE_MEM_PRIO RCACHE_OVERHEAD RCACHE_ADDR_ALIGN RCACHE_MAX_UNRELEASED
            RCACHE_PURGE_ON_FORK RCACHE_CHECK_PFN RCACHE_STAT_MIN RCACHE_STAT_MAX REG_METHODS REG_NONBLOCK_MEM_TYPES
            REG_NONBLOCK_FALLBACK MEMTYPE_REG_WHOLE_ALLOC_TYPES GVA_ENABLE GVA_MLOCK GVA_PREFETCH",
    },
    Inert {
        reason: "devices are chosen by their speed and their NUMA node; UCX_NET_DEVICES overrides that",
        prefixes: NONE,
        names: "TOPO_PRIO DISTANCE_LAT DISTANCE_BW SELECT_DISTANCE_MD NUM_PPN MAX_HCA_PER_GPU
            MULTI_LANE_MAX_RATIO MULTI_PATH_RATIO CONNECT_ALL_TO_ALL MAX_COMPONENT_MDS MAX_NUM_EPS TCP_MAX_NUM_EPS
            TCP_PREFER_DEFAULT TCP_MAX_BW IB_PREFER_NEAREST_DEVICE IB_PCI_BW IB_DEVICE_SPECS",
    },
    Inert {
        reason: OWN_PROTOCOLS,
        prefixes: NONE,
        names: "PROTOS PROTO_ENABLE PROTO_OVERHEAD PROTO_REQUEST_RESET PROTO_INDIRECT_ID PROTO_EMULATION_ENABLE
            PREFER_OFFLOAD BCOPY_THRESH BCOPY_BW ZCOPY_THRESH SEG_SIZE MAX_SHORT MAX_BCOPY RKEY_PTR_SEG_SIZE
            RNDV_SCHEME RNDV_SEND_NBR_THRESH RNDV_THRESH_FALLBACK RNDV_PERF_DIFF RNDV_ALIGN_THRESH
            RNDV_PUT_FORCE_FLUSH RNDV_MEMTYPE_DIRECT_SIZE RNDV_FRAG_SIZE RNDV_FRAG_ALLOC_COUNT RNDV_FRAG_MEM_TYPE
            RNDV_FRAG_MEM_TYPES RNDV_PIPELINE_SEND_THRESH RNDV_PIPELINE_SHM_ENABLE RNDV_PIPELINE_ERROR_HANDLING
            MIN_RNDV_CHUNK_SIZE MIN_RMA_CHUNK_SIZE RMA_ZCOPY_MAX_SEG_SIZE RMA_PPLN_ENABLE MAX_EAGER_LANES
            MAX_EAGER_RAILS MAX_RMA_LANES MAX_RMA_RAILS MEMTYPE_COPY_ENABLE TM_THRESH TM_MAX_BB_SIZE TM_FORCE_THRESH
            TM_SW_RNDV FLUSH_WORKER_EPS FENCE_MODE EXTRA_OP_ATTR_FLAGS USE_MT_MUTEX ADAPTIVE_PROGRESS
            BUILTIN_MEMCPY_MIN BUILTIN_MEMCPY_MAX NT_BUFFER_TRANSFER_MIN ALLOC ALLOC_PRIO RX_MPOOL_SIZES
            RKEY_MPOOL_MAX_MD",
    },
    Inert {
        reason: "the wire format and the setting up of endpoints are this library's own",
        prefixes: NONE,
        names: "ADDRESS_VERSION SA_DATA_VERSION SOCKADDR_AUX_TLS SOCKADDR_CM_ENABLE WIREUP_VIA_AM_LANE
            RESOLVE_REMOTE_EP_ID KEEPALIVE_NUM_EPS RECOVERY_RETRIES MAX_PRIORITY_EPS DYNAMIC_TL_SWITCH_INTERVAL
            DYNAMIC_TL_PROGRESS_FACTOR TCP_CONN_NB TCP_MAX_CONN_RETRIES TCP_PUT_ENABLE TCP_CM_FAILURE
            TCP_CM_PRIV_DATA_LEN TCP_CM_SNDBUF TCP_CM_RCVBUF RDMA_CM_FAILURE RDMA_CM_RESERVED_QPN",
    },
    Inert {
        reason: "a port of rdmacm is free as soon as its listener is gone",
        prefixes: "RDMA_CM_",
        names: "REUSEADDR",
    },
    Inert {
        reason: "shared memory has no name, and takes no room in /dev/shm nor huge pages",
        prefixes: ON_HOST,
        names: "DIR SHM_MIN_SIZE USE_PROC_LINK HUGETLB_MODE FIFO_HUGETLB",
    },
    Inert {
        reason: "a peer's death is always noticed",
        prefixes: ON_HOST,
        names: "ERROR_HANDLING MEMORY_INVALIDATE",
    },
    Inert {
        reason: OWN_BUFFERS,
        prefixes: ON_HOST,
        names: "NUM_DEVICES MAX_SHORT MAX_BCOPY ALLOC FAILURE MAX_NUM_EPS BW SEG_SIZE MAX_IOV FIFO_SIZE FIFO_ELEM_SIZE
            FIFO_MAX_POLL FIFO_RELEASE_FACTOR SEND_OVERHEAD RECV_OVERHEAD RX_MAX_BUFS RX_BUFS_GROW RX_MAX_CHUNK_SIZE
            RX_GROW_FACTOR TX_QUOTA TX_MAX_BUFS TX_BUFS_GROW TX_MAX_CHUNK_SIZE TX_GROW_FACTOR",
    },
    Inert {
        reason: OWN_BUFFERS,
        prefixes: "TCP_",
        names: "MAX_SHORT MAX_BCOPY ALLOC FAILURE TX_SEG_SIZE RX_SEG_SIZE MAX_IOV SENDV_THRESH MAX_POLL TX_MAX_BUFS
            TX_BUFS_GROW TX_MAX_CHUNK_SIZE TX_GROW_FACTOR RX_MAX_BUFS RX_BUFS_GROW RX_MAX_CHUNK_SIZE RX_GROW_FACTOR",
    },
    Inert {
        reason: OWN_BUFFERS,
        prefixes: RDMA,
        names: "MAX_SHORT MAX_BCOPY ALLOC FAILURE MAX_NUM_EPS SEND_OVERHEAD MAX_AM_HDR MAX_RD_ATOMIC MAX_GET_ZCOPY
            TX_MAX_BATCH TX_MAX_POLL TX_POLL_ALWAYS TX_INLINE_RESP TX_MIN_SGE TX_MAX_BUFS TX_BUFS_GROW TX_MAX_CHUNK_SIZE
            TX_GROW_FACTOR TX_NUM_GET_OPS TX_NUM_GET_BYTES TX_CQ_MODERATION TX_CQ_LEN TX_MAX_WR TX_MAX_BB
            RX_QUEUE_LEN_INIT RX_MAX_BATCH RX_MAX_POLL RX_ASYNC_MAX_POLL RX_INLINE RX_MAX_BUFS RX_BUFS_GROW
            RX_MAX_CHUNK_SIZE RX_GROW_FACTOR SRQ_TOPO DCIS_INITIAL_CAPACITY MEM_REG_OVERHEAD MEM_REG_GROWTH
            REG_MT_THRESH REG_MT_CHUNK REG_MT_BIND REG_RETRY_CNT MAX_IDLE_RKEY_COUNT",
    },
    Inert {
        reason: "a datagram is as long as the port's MTU",
        prefixes: "UD_ UD_VERBS_ UD_MLX5_ SRD_",
        names: "SEG_SIZE",
    },
    Inert {
        reason: "datagrams may take any path, and are put back in order",
        prefixes: "UD_ UD_VERBS_ UD_MLX5_ SRD_",
        names: "NUM_PATHS AR_ENABLE",
    },
    Inert {
        reason: "the transport has its own flow control, ordering and timers",
        prefixes: RDMA,
        names: "FC_ENABLE FC_HARD_THRESH FC_SOFT_THRESH FC_HARD_REQ_TIMEOUT RNR_TIMEOUT RNR_RETRY_COUNT FENCE FLUSH_MODE
            LINGER_TIMEOUT TIMER_TICK TIMER_BACKOFF ASYNC_TIMER_TICK MIN_POKE_TIME MAX_WINDOW ETH_DGID_CHECK
            ETH_PAUSE_ON ASYNC_EVENTS RAND_DCI_SEED",
    },
    Inert {
        reason: "the fabric chooses the path of each connection, in both directions",
        prefixes: RDMA,
        names: "ROCE_PATH_FACTOR LID_PATH_BITS FLID_ROUTE REVERSE_SL LAG_PORT_AFFINITY DCT_PORT_AFFINITY",
    },
    Inert {
        reason: "that feature of the adapter is left as its driver sets it, or is not used",
        prefixes: RDMA,
        names: "MLX5_DV MLX5_DEVX MLX5_DEVX_OBJECTS INDIRECT_ATOMIC ODP_PREFETCH ODP_MEM_TYPES ODP_NUMA_POLICY
            ODP_MAX_SIZE SMKEY_BLOCK_SIZE XGVMI_UMR_ENABLE DIRECT_NIC GDA_MAX_HCA_PER_GPU
            GDA_DMABUF_ENABLE GDA_RETAIN_INACTIVE_CTX COUNTER_SET_ID ECE DM_SIZE DM_COUNT MMIO_MODE DDP_ENABLE
            CQE_ZIPPING_ENABLE TX_CQE_ZIP_ENABLE RX_CQE_ZIP_ENABLE TM_ENABLE TM_LIST_SIZE TM_SEG_SIZE TM_MP_SRQ_ENABLE
            TM_MP_NUM_STRIDES TM_MAX_BCOPY EXP_BACKOFF LOG_ACK_REQ_FREQ COMPACT_AV NUM_DCI_CHANNELS DCI_FULL_HANDSHAKE
            DCI_KA_FULL_HANDSHAKE DCT_FULL_HANDSHAKE",
    },
    Inert {
        reason: "the plugins for GPUs choose their own ways to copy, and size their own queues",
        prefixes: "CUDA_COPY_ CUDA_IPC_ GDR_COPY_ ROCM_COPY_ ROCM_IPC_",
        names: "MAX_SHORT MAX_BCOPY ALLOC FAILURE MAX_NUM_EPS BW LAT OVERHEAD MAX_POLL MAX_EVENTS MAX_STREAMS
            SIGPOOL_MAX_ELEMS REG_WHOLE_ALLOC MAX_REG_RATIO MEM_REG_OVERHEAD MEM_REG_GROWTH SHARED_MD USE_PCIE RCACHE
            RCACHE_MEM_PRIO RCACHE_OVERHEAD RCACHE_ADDR_ALIGN RCACHE_MAX_REGIONS RCACHE_MAX_SIZE RCACHE_MAX_UNRELEASED
            RCACHE_PURGE_ON_FORK PREF_LOC ASYNC_MEM_TYPE RETAIN_PRIMARY_CTX ENABLE_FABRIC ENABLE_MNNVL ENABLE_GET_ZCOPY
            ENABLE_ASYNC_ZCOPY MIN_ZCOPY D2H_THRESH H2D_THRESH",
    },
    Inert {
        reason: "its transport is not part of this release",
        prefixes: "GGA_ RC_GDA_ ZE_ GAUDI_ UGNI_",
        names: "*",
    },
];
