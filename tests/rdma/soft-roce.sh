#!/bin/bash
# All that is checked on Soft-RoCE, in one boot of scripts/rdma-vm. The test that starts it sets TREE to a staged
# tree, and CHECKS, SUITE, MODEL, MPI_JOB, COSTS, REUSE and SHORT_SENDS to the programs to run.
set -uo pipefail
export LD_LIBRARY_PATH=$TREE/lib UCX_NET_DEVICES=rxe0:1
failed=0
: "${MODEL_SECONDS:=0}" "${MODEL_SEED:=0}"

# expect STATUS TEXT COMMAND...: the command ends with this status, having printed this text.
expect() {
    local output status=0
    output=$(timeout $((500 + MODEL_SECONDS)) "${@:3}" 2>&1) || status=$?
    if [ "$status" = "$1" ] && [[ $output == *"$2"* ]]; then
        echo "ok after ${SECONDS}s: ${*:3}"
    else
        printf 'FAILED with status %s: %s\n%s\n' "$status" "${*:3}" "$output"
        failed=1
    fi
}

# Root may lock any amount, unless it gives that right up.
locking=(setpriv --bounding-set -ipc_lock prlimit)
mpirun=(mpirun.openmpi --allow-run-as-root -n 2 --mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any
    --mca pml_ucx_devices any)

# A case takes about a second here, so unless RDMA_ALL_CASES is set, only those run in which the device matters most.
cases=(tag_expected tag_unexpected 'tag_order_*' tag_first_send_needs_nobody am_forced_rendezvous stream_wait_all
    rma_mapped_memory rma_after_release atomic_64_bits listener_carries_everything listener_rejects_a_named_client
    listener_that_is_gone 'listener_client_dies_*another*' listener_starts_again_on_its_port
    'close_*' failure_of_a_sender_in_mid_transfer guest_reuses_an_address 'guest_child_*'
    failure_of_a_peer_whose_child_lives wakeup_by_descriptor)
[ -z "${RDMA_ALL_CASES:-}" ] || cases=()

expect 0 "ok rdmacm tells" "$CHECKS" rdmacm 192.0.2.1
for transport in rc_verbs ud_verbs; do
    export UCX_TLS=$transport
    expect 0 "ok $transport a_stopped" "$CHECKS" lanes $transport
    expect 0 "cases pass" env UCX_SOCKADDR_TLS_PRIORITY=rdmacm "$SUITE" --host 192.0.2.1 --max-size $((1 << 20)) \
        "${cases[@]}"
    expect 0 "no send took a request" "$SHORT_SENDS"
    expect 0 "programs pass" "$MODEL" --programs 3 --max-size 200000 --timeout 300 --seed "$MODEL_SEED" \
        --seconds $((MODEL_SECONDS / 2))
    expect 0 "rank 1 of 2 is right" env UCX_TLS=$transport,self "${mpirun[@]}" "$MPI_JOB" "$TREE/lib"

    expect 0 "" env UCX_IB_GID_INDEX=0 UCX_IB_PATH_MTU=256 "$CHECKS" open $transport
    expect 0 "" "${locking[@]}" --memlock=$((1 << 20)) "$CHECKS" open $transport
    expect 1 "the locked-memory limit is 64 KiB" "${locking[@]}" --memlock=$((64 << 10)) "$CHECKS" open $transport
done
export UCX_TLS=rc_verbs
# Messages that are too large to lock are copied.
expect 0 "limit is 2048 KiB" "${locking[@]}" --memlock=$((2 << 20)) "$SUITE" guest_reuses_an_address
expect 0 "within bounds" env -u UCX_KEEPALIVE_INTERVAL "$COSTS" --check
expect 0 "the new bytes arrived" "$REUSE"
expect 0 "the new bytes arrived" "$REUSE" --refused
# A listener that rdmacm does not have is found through tcp.
expect 0 "cases pass" "$SUITE" --host 127.0.0.1 listener_accept_handler

ip link add roce1 up mtu 9000 type dummy
rdma link add rxe1 type rxe netdev roce1
# Addresses that have gone leave a long gap in the table of GIDs.
printf 'address add 203.0.113.%d/32 dev roce1\n' {1..20} | ip -batch -
ip address add 198.51.100.1/24 dev roce1
until grep -qs c633:6401 /sys/class/infiniband/rxe1/ports/1/gids/21; do sleep 0.1; done
printf 'address delete 203.0.113.%d/32 dev roce1\n' {1..20} | ip -batch -
while grep -qs cb00:7114 /sys/class/infiniband/rxe1/ports/1/gids/20; do sleep 0.1; done
expect 1 "21 (::ffff:198.51.100.1)" env UCX_NET_DEVICES=rxe1:1 UCX_IB_GID_INDEX=7 "$CHECKS" open rc_verbs
expect 0 "" env UCX_NET_DEVICES=rxe0:1,rxe1:1 "$TREE/bin/ucx_perftest" -l -t tag_lat -s 1048576 -n 20 -w 0
# Far more than a handshake: the second device has carried its share of the large messages.
expect 0 "" test "$(cat /sys/class/infiniband/rxe1/ports/1/hw_counters/sent_pkts)" -gt 1000
# A listener's client can be kept to the device that it came by, and a port to its subnets.
for setting in UCX_CM_USE_ALL_DEVICES=n UCX_IB_ROCE_SUBNETS=198.51.100.0/24; do
    expect 0 $'device rxe1:1\nok' env UCX_NET_DEVICES=rxe0:1,rxe1:1 UCX_SOCKADDR_TLS_PRIORITY=rdmacm $setting \
        "$SUITE" --host 198.51.100.1 network_by_listener
done
# An endpoint outlives the link that it uses, on the other device.
for transport in rc_verbs ud_verbs; do
    # shellcheck disable=SC2016
    expect 0 "from rxe" env UCX_NET_DEVICES=rxe0:1,rxe1:1 UCX_TLS=$transport CUT='ip link set "roce$(echo "$DEVICE" | cut -c 4)" down' \
        "$SUITE" --max-size 300000 --timeout 300 cut_link_by_address
    ip link set roce0 up && ip link set roce1 up
done
rdma link delete rxe1

expect 1 "has no GID 7; set UCX_IB_GID_INDEX" env UCX_IB_GID_INDEX=7 "$CHECKS" open rc_verbs
expect 1 "is not in partition 0x5" env UCX_IB_PKEY=5 "$CHECKS" open rc_verbs
expect 1 "no mlx5 device" "$CHECKS" open rc_mlx5

ip link set roce0 down
expect 0 "port rxe0:1 is down" env -u UCX_TLS "$TREE/bin/ucx_info" -d
expect 0 "cases pass" env UCX_TLS=rc,tcp UCX_NET_DEVICES=rxe0:1,lo "$SUITE" --uses tcp tag_expected
rdma link delete rxe0
expect 1 "no RDMA device was found" "$CHECKS" open rc_verbs
exit $failed
