# Every test agent: loopback only, with ACLs. scripts/testbed adds the ports.
bind_addr            = "127.0.0.1"
disable_update_check = true
log_level            = "INFO"

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

acl { enabled = true }

# The default of 100 is meant for one machine's clients. Here every test shares one address.
limits { http_max_conns_per_client = 500 }

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
