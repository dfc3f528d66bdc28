/* Lists the devices through UCT, as Open MPI does. It is compiled against our headers and the C original's. */
#include <assert.h>
#include <string.h>
#include <uct/api/uct.h>

#define OK(call) assert((call) == UCS_OK)

static void show_device(uct_md_h md, uct_worker_h worker, const uct_tl_resource_desc_t *device)
{
    uct_iface_params_t params = {.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
                                 .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
                                 .mode.device = {device->tl_name, device->dev_name}};
    uct_iface_config_t *config;
    uct_iface_h iface;
    OK(uct_md_iface_config_read(md, device->tl_name, NULL, NULL, &config));
    OK(uct_iface_open(md, worker, &params, config, &iface));
    uct_config_release(config);

    uct_iface_attr_t attr[2];
    memset(attr, 0xff, sizeof(attr));
    OK(uct_iface_query(iface, attr));
    assert(attr[0].cap.flags == 0 && attr[0].dev_num_paths == 1 && attr[1].cap.put.max_short == SIZE_MAX);
    assert(attr[0].bandwidth.shared > 1e6 && attr[0].latency.c >= 0 && attr[0].latency.c < 1e-3);
    uct_iface_progress_enable(iface, UCT_PROGRESS_RECV);
    assert(uct_worker_progress(worker) == 0);
    assert(uct_iface_set_am_handler(iface, 0, NULL, NULL, 0) == UCS_ERR_UNSUPPORTED);
    const char *types[] = {[UCT_DEVICE_TYPE_NET] = "network", [UCT_DEVICE_TYPE_SHM] = "host", [UCT_DEVICE_TYPE_SELF] = "self"};
    printf("%s/%s %s\n", device->tl_name, device->dev_name, types[device->dev_type]);
    uct_iface_close(iface);
}

static void show_component(uct_component_h component, uct_worker_h worker)
{
    uct_md_resource_desc_t domain;
    uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT |
                                               UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES,
                                 .md_resources = &domain};
    OK(uct_component_query(component, &attr));
    assert(attr.md_resource_count == 1);

    uct_md_config_t *config;
    uct_md_h md;
    uct_md_attr_t md_attr;
    OK(uct_md_config_read(component, NULL, NULL, &config));
    OK(uct_md_open(component, domain.md_name, config, &md));
    uct_config_release(config);
    OK(uct_md_query(md, &md_attr));
    assert(strcmp(md_attr.component_name, attr.name) == 0 && ucs_cpu_is_set(UCS_CPU_SETSIZE - 1, &md_attr.local_cpus));

    uct_tl_resource_desc_t *devices;
    unsigned count;
    OK(uct_md_query_tl_resources(md, &devices, &count));
    for (unsigned index = 0; index < count; index++)
        show_device(md, worker, &devices[index]);
    uct_release_tl_resource_list(devices);
    uct_md_close(md);
}

int main(void)
{
    ucs_async_context_t *async;
    uct_worker_h worker;
    uct_component_h *components;
    unsigned count;
    OK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async));
    OK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
    OK(uct_query_components(&components, &count));
    for (unsigned index = 0; index < count; index++)
        show_component(components[index], worker);
    uct_release_component_list(components);
    uct_worker_destroy(worker);
    ucs_async_context_destroy(async);
    return 0;
}
