# The dispatcher and its runners on one Docker host. docs/deploy.md has the steps.
services:
  dispatcher:
    image: ${DISPATCHER_IMAGE:-gha-dispatcher:local}
    # Not `unless-stopped`: an engine can take the SIGHUP of a reload for a stop.
    restart: always
    # Launches in flight finish first.
    stop_grace_period: 30s
    # `host` reaches a proxy or a GitHub on the host's loopback.
    network_mode: ${DISPATCHER_NETWORK:-bridge}
    environment:
      GITHUB_TOKEN:
    group_add:
      - ${DOCKER_GID:?set it to the number of the group that owns the Docker socket}
    volumes:
      # The directory, since a mounted file would keep its old text once an editor replaces it.
      - type: bind
        source: ${DISPATCHER_CONFIG_DIR:-./config}
        target: /etc/gha-dispatcher
        read_only: true
      - type: bind
        source: ${DOCKER_SOCKET:-/var/run/docker.sock}
        target: /var/run/docker.sock
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 128m
    logging:
      driver: local
