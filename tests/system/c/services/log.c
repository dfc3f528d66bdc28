/* Takes over the log, and prints what reaches each handler. */
#include <stdio.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

static int heard_of_device;

static ucs_log_func_rc_t lower(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                               const ucs_log_component_config_t *component, const char *format, va_list values)
{
    char text[2048];

    vsnprintf(text, sizeof text, format, values);
    if (strcmp(file, __FILE__) == 0)
        printf("lower: %u %s %s %s: %s\n", line, function, ucs_log_level_names[level], component->name, text);
    else if (level == UCS_LOG_LEVEL_WARN && strstr(text, "absent%s0"))
        heard_of_device = 1;
    return UCS_LOG_FUNC_RC_STOP;
}

static ucs_log_func_rc_t upper(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                               const ucs_log_component_config_t *component, const char *format, va_list values)
{
    (void)file, (void)line, (void)function, (void)level, (void)component;
    printf("upper: ");
    vprintf(format, values);
    puts("");
    return UCS_LOG_FUNC_RC_CONTINUE;
}

static void ask_for_an_absent_device(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_config_t *config;
    ucp_context_h context;

    ucp_config_read(NULL, NULL, &config);
    ucp_config_modify(config, "NET_DEVICES", "lo,absent%s0");
    if (ucp_init(&params, config, &context) == UCS_OK)
        ucp_cleanup(context);
    ucp_config_release(config);
}

int main(void)
{
    ucs_log_component_config_t guest = {UCS_LOG_LEVEL_DEBUG, "guest", "*"};

    ucs_log_push_handler(lower);
    ucs_log_push_handler(upper);
    printf("%u handlers\n", ucs_log_num_handlers());
    /* More values of each class than there are registers for, and each handler uses them up. */
    ucs_log_component(UCS_LOG_LEVEL_DEBUG, &guest, "%s %d %g %ld %g %g %g %g %g %g %g %g %c %g", "text", -1, 0.5,
                      1L << 40, 2., 3., 4., 5., 6., 7., 8., 9., 'x', 10.);
    ucs_log_component(UCS_LOG_LEVEL_TRACE, &guest, "hidden");
    ucs_log_pop_handler();

    ucs_info("hidden");
    ucs_warn("warning %d", 1);
    printf("info is %d\n", !!ucs_log_is_enabled(UCS_LOG_LEVEL_INFO));
    printf("set: %d\n", ucs_global_opts_set_value("LOG_LEVEL", "info"));
    printf("set: %d\n", ucs_global_opts_set_value("NO_SUCH", "1"));
    ask_for_an_absent_device();
    printf("the library's own warning: %d\n", heard_of_device);
    ucs_info("info outlasts a context");
    ucs_log_pop_handler();

    printf("%u handlers\n", ucs_log_num_handlers());
    ucs_log_component(UCS_LOG_LEVEL_DEBUG, &guest, "100%% %s", "logged");
    ucs_log_flush();
}
