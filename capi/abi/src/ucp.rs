//! The protocol layer.

flatten!(am, compat, context, datatype, def, device, endpoint, listener, memory, request, version, worker);
