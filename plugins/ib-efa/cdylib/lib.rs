ucx_plugin_api::export_plugin!(ucx_ib_efa::Efa);
