//! The transport layer, as far as programs use it to list devices and Open MPI needs it to build.

flatten!(def, device, interface);
