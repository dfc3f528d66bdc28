//! The part of `infiniband/mlx5dv.h` that is used. What the device reads or writes is big-endian.

#![allow(non_camel_case_types)]

use std::ffi::c_int;

use ucx_ib::verbs::sys::*;

ucx_ib::c_layout! {
    const {

        // Optional calls lie before a context, at these distances. The word just before it tells how far that goes.
        TABLE_SIZE as "offsetof(struct verbs_context, context) - offsetof(struct verbs_context, sz)": usize = WORD;
        ALLOC_TD as "offsetof(struct verbs_context, context) - offsetof(struct verbs_context, alloc_td)":
            usize = 24 * WORD;
        DEALLOC_TD as "offsetof(struct verbs_context, context) - offsetof(struct verbs_context, dealloc_td)":
            usize = 25 * WORD;
        ALLOC_PARENT_DOMAIN as
            "offsetof(struct verbs_context, context) - offsetof(struct verbs_context, alloc_parent_domain)":
            usize = 26 * WORD;

        MLX5DV_OBJ_QP: u64 = 1;
        MLX5DV_OBJ_CQ: u64 = 1 << 1;
        MLX5DV_OBJ_SRQ: u64 = 1 << 2;
        MLX5DV_OBJ_AH: u64 = 1 << 5;
        MLX5DV_QP_INIT_ATTR_MASK_DC: u64 = 1 << 1;
        MLX5DV_DCTYPE_DCT: u32 = 1;
        MLX5DV_DCTYPE_DCI: u32 = 2;

        MLX5_RCV_DBR: usize = 0;
        MLX5_SND_DBR: usize = 1;
        MLX5_SEND_WQE_BB: usize = 64;
        MLX5_OPCODE_RDMA_WRITE: u32 = 0x08;
        MLX5_OPCODE_SEND: u32 = 0x0a;
        MLX5_OPCODE_RDMA_READ: u32 = 0x10;
        MLX5_OPCODE_ATOMIC_CS: u32 = 0x11;
        MLX5_OPCODE_ATOMIC_FA: u32 = 0x12;
        MLX5_WQE_CTRL_CQ_UPDATE: u8 = 2 << 2;
        MLX5_INLINE_SEG: u32 = 1 << 31;
        MLX5_EXTENDED_UD_AV: u32 = 1 << 31;
        MLX5_INVALID_LKEY: u32 = 0x100;

        MLX5_CQ_DOORBELL: usize = 0x20;
        MLX5_CQ_DB_REQ_NOT: u32 = 0;
        MLX5_CQE_OWNER_MASK: u8 = 1;
        MLX5_INLINE_SCATTER_32: u8 = 0x4;
        MLX5_INLINE_SCATTER_64: u8 = 0x8;
        MLX5_CQE_REQ: u8 = 0;
        MLX5_CQE_RESP_WR_IMM: u8 = 1;
        MLX5_CQE_RESP_SEND: u8 = 2;
        MLX5_CQE_RESP_SEND_IMM: u8 = 3;
        MLX5_CQE_RESP_SEND_INV: u8 = 4;
        MLX5_CQE_REQ_ERR: u8 = 13;
        MLX5_CQE_RESP_ERR: u8 = 14;
        MLX5_CQE_INVALID: u8 = 15;
        MLX5_CQE_SYNDROME_WR_FLUSH_ERR: u8 = 0x05;
        MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR: u8 = 0x13;
        MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR: u8 = 0x15;
    }

    struct ibv_td { context: *mut ibv_context, }
    struct ibv_td_init_attr { comp_mask: u32, }
    struct ibv_parent_domain_init_attr { pd: *mut ibv_pd, td: *mut ibv_td, comp_mask: u32, _rest: [usize; 3], } + ..

    struct mlx5dv_qp_init_attr {
        comp_mask: u64,
        create_flags: u32,
        _padding: u32,
        dc_type as "dc_init_attr.dc_type": u32,
        dct_access_key as "dc_init_attr.dct_access_key": u64,
        _rest: [u64; 4],
    } + ..

    struct mlx5dv_qp {
        dbrec: *mut u32,
        sq_buf as "sq.buf": *mut u8,
        sq_count as "sq.wqe_cnt": u32,
        sq_stride as "sq.stride": u32,
        rq_buf as "rq.buf": *mut u8,
        rq_count as "rq.wqe_cnt": u32,
        rq_stride as "rq.stride": u32,
        bf_reg as "bf.reg": *mut u8,
        bf_size as "bf.size": u32,
        comp_mask: u64,
        _rest: [u64; 4],
    } + ..

    struct mlx5dv_cq {
        buf: *mut u8,
        dbrec: *mut u32,
        cqe_cnt: u32,
        cqe_size: u32,
        cq_uar: *mut u8,
        cqn: u32,
        comp_mask: u64,
    } + ..

    struct mlx5dv_srq {
        buf: *mut u8,
        dbrec: *mut u32,
        stride: u32,
        head: u32,
        tail: u32,
        comp_mask: u64,
        srqn: u32,
    } + ..

    struct mlx5dv_ah { av: *mut mlx5_wqe_av, comp_mask: u64, } + ..

    struct mlx5dv_obj {
        qp as "qp.in": *mut ibv_qp,
        qp_out as "qp.out": *mut mlx5dv_qp,
        cq as "cq.in": *mut ibv_cq,
        cq_out as "cq.out": *mut mlx5dv_cq,
        srq as "srq.in": *mut ibv_srq,
        srq_out as "srq.out": *mut mlx5dv_srq,
        _a: [usize; 4],
        ah as "ah.in": *mut ibv_ah,
        ah_out as "ah.out": *mut mlx5dv_ah,
    } + ..

    struct mlx5_wqe_ctrl_seg { opmod_idx_opcode: u32, qpn_ds: u32, _a: [u8; 3], fm_ce_se: u8, imm: u32, }
    struct mlx5_wqe_av { key: u64, dqp_dct: u32, _route: [u8; 36], }
    struct mlx5_wqe_raddr_seg { raddr: u64, rkey: u32, reserved: u32, }
    struct mlx5_wqe_atomic_seg { swap_add: u64, compare: u64, }
    struct mlx5_wqe_data_seg { byte_count: u32, lkey: u32, addr: u64, }
    struct mlx5_wqe_inl_data_seg { byte_count: u32, }
    struct mlx5_wqe_srq_next_seg { _a: u16, next_wqe_index: u16, _b: [u8; 12], }

    struct mlx5_cqe64 {
        _a: [u8; 44],
        byte_cnt: u32,
        timestamp: u64,
        sop_drop_qpn: u32,
        wqe_counter: u16,
        signature: u8,
        op_own: u8,
    }

    struct mlx5_err_cqe {
        _a: [u8; 54],
        vendor_err_synd: u8,
        syndrome: u8,
        s_wqe_opcode_qpn: u32,
        wqe_counter: u16,
        signature: u8,
        op_own: u8,
    }
}

const WORD: usize = size_of::<usize>();

#[link(name = "mlx5")]
unsafe extern "C" {
    pub fn mlx5dv_init_obj(objects: *mut mlx5dv_obj, kinds: u64) -> c_int;
    pub fn mlx5dv_create_qp(
        context: *mut ibv_context,
        attributes: *mut ibv_qp_init_attr_ex,
        extra: *mut mlx5dv_qp_init_attr,
    ) -> *mut ibv_qp;
}
