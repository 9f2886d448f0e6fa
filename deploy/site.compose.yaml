# A hospital. See docs/deploying.md.
name: fedpath-site

services:
  site:
    build: { context: .., dockerfile: deploy/site.Dockerfile }
    image: fedpath-site
    restart: unless-stopped
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp]
    shm_size: 4gb # loader processes pass tiles through it
    environment:
      TZ: ${TZ:?give the time zone of working_hours, such as Europe/Oslo}
    volumes:
      - state:/state
      - ${SLIDES:?give the folder with the slides and their manifest}:/slides:ro
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

volumes:
  state:
