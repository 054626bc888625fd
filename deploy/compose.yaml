# Runs the training service and one vehicle's controller. Both containers use the host's network, because poses arrive
# by UDP and the controller reaches the service on loopback.
x-dmrac: &dmrac
  # There is no `image` key, because two parallel builds of one tag can collide. The two images share every layer.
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

  # To send an order:  docker compose exec onboard dmrac order take-off
  onboard:
    <<: *dmrac
    command: [onboard, /etc/dmrac/vehicle.toml]
    volumes: ["./px4-vicon.toml:/etc/dmrac/vehicle.toml:ro", "vehicle:/var/lib/dmrac"]
    ulimits: { rtprio: 45, memlock: -1 }
    # When it is asked to stop, the controller first lands the vehicle. This leaves it time to.
    stop_grace_period: 70s

volumes:
  service:
  vehicle:
