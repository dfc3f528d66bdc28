/* Operations under way. Callbacks may run on any thread. */
#include "model.h"

void prepare(task_t *task, size_t length, bool is_list)
{
    task->start = task->data = memset(malloc(length + 1), GUARD, length + 1);
    task->count = length;
    if (is_list) {
        size_t cuts[] = {0, length / 7, length - length / 3, length};
        for (int part = 0; part < 3; part++)
            task->parts[part] = (ucp_dt_iov_t){task->data + cuts[part], cuts[part + 1] - cuts[part]};
        task->start = task->parts, task->count = 3;
        task->param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE, task->param.datatype = UCP_DATATYPE_IOV;
    }
}

static void on_send(void *request, ucs_status_t status, void *task)
{
    CHECK(request && !((task_t *)task)->has_ended);
    ((task_t *)task)->status = status;
    ((task_t *)task)->has_ended = true;
}

static void on_tag(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *task)
{
    if (status == UCS_OK)
        ((task_t *)task)->info = *info;
    on_send(request, status, task);
}

static void on_length(void *request, ucs_status_t status, size_t length, void *task)
{
    ((task_t *)task)->info.length = length;
    on_send(request, status, task);
}

void watch_send(task_t *task)
{
    task->param.op_attr_mask |= UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    task->param.cb.send = on_send, task->param.user_data = task;
}

void watch_tag(task_t *task)
{
    watch_send(task);
    /* The original says nothing of a message that it receives at once. */
    task->param.op_attr_mask |= options.common ? UCP_OP_ATTR_FLAG_NO_IMM_CMPL : UCP_OP_ATTR_FIELD_RECV_INFO;
    task->param.cb.recv = on_tag, task->param.recv_info.tag_info = &task->info;
}

void watch_length(task_t *task)
{
    watch_send(task);
    task->param.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
    task->param.cb.recv_stream = on_length, task->param.recv_info.length = &task->info.length;
}

void started(task_t *task, ucs_status_ptr_t request)
{
    task->is_started = true;
    if (UCS_PTR_IS_PTR(request)) {
        task->request = request;
    } else {
        task->status = UCS_PTR_STATUS(request);
        task->has_ended = true;
    }
}

bool has_ended(task_t *task)
{
    if (!task->is_started || !task->has_ended)
        return false;
    if (task->request)
        ucp_request_free(task->request);
    task->request = NULL;
    return true;
}

void forget(task_t *task)
{
    free(task->data);
    memset(task, 0, sizeof(*task));
}
