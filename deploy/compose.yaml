# Poses come by UDP and the service is reached on loopback, so both containers use the host's network.
x-dmrac: &dmrac
  # Each service gets an image of its own name, since two builds of one tag can collide. They share every layer.
  build: { context: .., dockerfile: deploy/Dockerfile }
  network_mode: host
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  offboard:
    <<: *dmrac
    command: [offboard, --data, /var/lib/dmrac]
    volumes: ["service:/var/lib/dmrac"]
    restart: on-failure

  # Orders:  docker compose exec onboard dmrac order take-off
  onboard:
    <<: *dmrac
    command: [onboard, /etc/dmrac/vehicle.toml]
    volumes: ["./px4-vicon.toml:/etc/dmrac/vehicle.toml:ro", "vehicle:/var/lib/dmrac"]
    ulimits: { rtprio: 45, memlock: -1 }
    # Stopping lands first.
    stop_grace_period: 70s

volumes:
  service:
  vehicle:
