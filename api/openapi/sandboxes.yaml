paths:
  /sandboxes:
    get:
      operationId: listSandboxes
      tags: [sandboxes]
      summary: List sandboxes, newest first. None is woken.
      parameters:
        - {name: state, in: query, description: Any of these states., schema: {type: array, items: {type: string}}}
        - {name: label, in: query, description: "All of these labels, each as KEY=VALUE.", schema: {type: array, items: {type: string}}}
        - {name: template, in: query, description: A template's id or name., schema: {type: string}}
        - name: search
          in: query
          description: Up to 8 words. Each must be part of the id, the name, the template's name or a label as KEY=VALUE, in any case.
          schema: {type: string}
        - name: sort
          in: query
          description: >-
            name, state, template, size, createdAt, stateSince, lastUsedAt or deleteAt, with - before it to descend. It is refused
            if more than 10,000 match. A sandbox that changes between two pages may be on both or on neither.
          schema: {type: string}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SandboxList"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createSandbox
      tags: [sandboxes]
      summary: Create a sandbox (201), or return the one that already has the name (200).
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SandboxRequest"}
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        "201": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}:
    parameters: [{$ref: "#/components/parameters/SandboxRef"}]
    get:
      operationId: getSandbox
      tags: [sandboxes]
      summary: Describe a sandbox without waking it.
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
    patch:
      operationId: updateSandbox
      tags: [sandboxes]
      summary: Change a sandbox's size, name, place or settings, all or none, without waking it.
      description: >-
        A live sandbox is resized or moved by a hibernation, and then woken unless it is held. Its processes go on.
        One call cannot do both.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SandboxChange"}
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteSandbox
      tags: [sandboxes]
      summary: Delete a sandbox for good. Its snapshots, events and usage stay.
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/pause:
    post:
      operationId: pauseSandbox
      tags: [sandboxes]
      summary: Freeze a sandbox in memory.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/hibernate:
    post:
      operationId: hibernateSandbox
      tags: [sandboxes]
      summary: Save a sandbox to disk and free its memory.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/HibernateRequest"}
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/resume:
    post:
      operationId: resumeSandbox
      tags: [sandboxes]
      summary: Wake a sandbox, and renew its max runtime.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/reboot:
    post:
      operationId: rebootSandbox
      tags: [sandboxes]
      summary: End every process and boot from the disk, under the newest engine.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/recover:
    post:
      operationId: recoverSandbox
      tags: [sandboxes]
      summary: Bring back an expired sandbox.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/extend:
    post:
      operationId: extendSandbox
      tags: [sandboxes]
      summary: Add to a sandbox's max runtime.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ExtendRequest"}
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/keep-awake:
    post:
      operationId: keepSandboxAwake
      tags: [sandboxes]
      summary: Wake a sandbox and keep it from idle sleep for a time.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/KeepAwakeRequest"}
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/secrets:
    get:
      operationId: getSandboxSecrets
      tags: [sandboxes]
      summary: Return a sandbox's variables, and the calling key's tokens for it. Refused to read-only keys.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      responses:
        "200":
          description: The secrets.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SandboxSecrets"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/rotate-tokens:
    post:
      operationId: rotateSandboxTokens
      tags: [sandboxes]
      summary: Renew every key's tokens and secret URLs for a sandbox, without waking it.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/ports/{port}:
    get:
      operationId: getPort
      tags: [sandboxes]
      summary: Return the URL of a port without waking the sandbox. A secret URL is refused to read-only keys.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - {name: port, in: path, required: true, schema: {type: integer}}
      responses:
        "200":
          description: How to reach the port.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Port"}
        default: {$ref: "#/components/responses/Failure"}
  /events:
    get:
      operationId: listEvents
      tags: [events]
      summary: List the newest events, or those that follow `after`, oldest first.
      parameters:
        - $ref: "#/components/parameters/EventsSandbox"
        - $ref: "#/components/parameters/EventsAfter"
        - {name: since, in: query, description: Only events from this time on., schema: {type: string, format: date-time}}
        - $ref: "#/components/parameters/Limit"
      responses:
        "200":
          description: The events.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/EventList"}
        default: {$ref: "#/components/responses/Failure"}
  /events/stream:
    get:
      operationId: followEvents
      tags: [events]
      summary: Stream events as they happen, beginning with any that follow `after`.
      parameters:
        - $ref: "#/components/parameters/EventsSandbox"
        - $ref: "#/components/parameters/EventsAfter"
      responses:
        "200":
          description: One event a line. An empty line is sent every 15 seconds.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/Event"}
        default: {$ref: "#/components/responses/Failure"}
components:
  parameters:
    EventsSandbox:
      name: sandbox
      in: query
      description: A sandbox's id or name. A deleted sandbox has only its id.
      schema: {type: string}
    EventsAfter:
      name: after
      in: query
      description: The seq of the last event seen, or 0 to start from the first of all.
      schema: {type: integer, format: int64, x-go-type-skip-optional-pointer: false}
  responses:
    OneSandbox:
      description: The sandbox as it now is.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Sandbox"}
  schemas:
    State:
      type: string
      description: Only events have deleted.
      enum: [running, paused, hibernated, expired, deleted]
    Sandbox:
      type: object
      required: [id, team, state, cause, labels, resources, policy, egress, publicPorts, privatePorts, volumes, hooks, hasMemory, boots, createdAt, stateSince, lastUsedAt]
      properties:
        id: {type: string}
        name: {type: string}
        team: {type: string}
        state: {$ref: "#/components/schemas/State"}
        cause: {type: string, description: What brought it into this state. See Event.}
        hold: {type: string, description: "pause or max-runtime, when it sleeps for a reason other than idleness, pressure or shutdown."}
        problem: {type: string, description: "Why the last transition failed, until one succeeds."}
        labels: {$ref: "#/components/schemas/Strings"}
        template: {type: string}
        templateId: {type: string}
        parent: {type: string, description: The snapshot or sandbox that it was copied from.}
        resources: {$ref: "#/components/schemas/Resources"}
        policy: {$ref: "#/components/schemas/Policy"}
        egress: {$ref: "#/components/schemas/Egress"}
        secrets: {type: array, items: {$ref: "#/components/schemas/SecretGrant"}}
        publicPorts: {type: boolean, description: Its ports open to its id alone.}
        privatePorts: {type: boolean, description: "Its ports open only to the traffic token. With neither, they have secret URLs."}
        volumes: {type: array, items: {$ref: "#/components/schemas/VolumeMount"}}
        hooks: {$ref: "#/components/schemas/Hooks"}
        hasMemory: {type: boolean, description: False if its next wake will boot it from its disk.}
        boots: {type: integer, description: Counts starts from disk and rollbacks.}
        engine: {type: string, description: The digest of the gVisor build that it runs or was saved under.}
        agent: {type: string, description: The digest of its guest agent.}
        worker: {type: string, description: "In a cluster, the name of the worker that has it, or last had it."}
        pool: {type: string, description: "The pool that it asked for, or else that of its worker."}
        region: {type: string, description: "The region that it asked for, or else that of its worker."}
        domain: {type: string, description: "The domain of the region that holds it, or else the server's. Its ports are beneath that."}
        runtimeLeft: {$ref: "#/components/schemas/Duration"}
        createdAt: {type: string, format: date-time}
        stateSince: {type: string, format: date-time}
        lastUsedAt: {type: string, format: date-time}
        keepAwakeUntil: {type: string, format: date-time}
        wakeAt: {type: string, format: date-time, description: When the timer is due for which the sleeping sandbox will be woken.}
        wakeFor: {type: string, description: "The process that waits for that timer, such as `sleep (PID 42)`."}
        timeoutAt: {type: string, format: date-time, description: The deadline that an E2B client set.}
        deleteAt: {type: string, format: date-time, description: When auto-delete or retention will remove it.}
        archivedAt: {type: string, format: date-time, description: When it was last copied to the archive.}
        evicted: {type: boolean, description: "Its files are only in the archive, and are fetched when they are next needed."}
        memoryLostAt: {type: string, format: date-time, description: When a fault last cost it its processes.}
    SandboxList:
      type: object
      required: [sandboxes]
      properties:
        sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
        nextCursor: {type: string, description: Absent on the last page.}
    SandboxRequest:
      type: object
      properties:
        name: {type: string, description: "Unique in the team, which makes the request safe to repeat."}
        template: {type: string, description: "The default is base, unless the server sets another."}
        snapshot: {type: string, description: "A snapshot to start from, in place of a template."}
        labels: {$ref: "#/components/schemas/Strings"}
        env: {$ref: "#/components/schemas/Strings"}
        resources: {$ref: "#/components/schemas/Resources"}
        policy: {$ref: "#/components/schemas/Policy"}
        egress: {$ref: "#/components/schemas/Egress"}
        secrets: {type: array, items: {$ref: "#/components/schemas/SecretGrant"}}
        publicPorts: {type: boolean, description: "Its ports open to its id alone. By default they open to a secret URL, or the traffic token."}
        privatePorts: {type: boolean, description: Requests to its ports must carry the traffic token.}
        volumes: {type: array, items: {$ref: "#/components/schemas/VolumeMount"}}
        hooks: {$ref: "#/components/schemas/Hooks"}
        pool: {type: string, description: "In a cluster, the pool of workers that it must run on."}
        region: {type: string, description: "In a cluster, the region that it must run in."}
    SandboxChange:
      type: object
      properties:
        name: {type: string, description: An empty one leaves only the id., x-go-type-skip-optional-pointer: false}
        resources: {$ref: "#/components/schemas/Resources"}
        env:
          type: object
          description: Variables to set for the commands to come. A null removes one.
          additionalProperties: {type: string, nullable: true}
          x-go-type: map[string]*string
        hooks: {$ref: "#/components/schemas/HookChange"}
        labels:
          type: object
          description: Labels to set. A null removes one.
          additionalProperties: {type: string, nullable: true}
          x-go-type: map[string]*string
        policy: {$ref: "#/components/schemas/Policy"}
        egress:
          description: Replaces all of the outbound rules.
          allOf: [{$ref: "#/components/schemas/Egress"}]
          x-go-type: "*Egress"
        secrets:
          type: array
          description: Replaces all of the sandbox's secrets.
          items: {$ref: "#/components/schemas/SecretGrant"}
          x-go-type-skip-optional-pointer: false
        publicPorts:
          type: boolean
          description: True opens the ports to the id alone. False gives secret URLs to those that are open.
          x-go-type-skip-optional-pointer: false
        pool:
          type: string
          description: In a cluster, the pool to move it to. An empty one is the team's default.
          x-go-type-skip-optional-pointer: false
        region:
          type: string
          description: In a cluster, the region to move it to. An empty one lets it run in any.
          x-go-type-skip-optional-pointer: false
    Resources:
      type: object
      description: What a request leaves out comes from the template or snapshot, or stays as it is. A disk cannot shrink.
      properties:
        cpus: {type: integer, x-go-name: CPUs}
        memoryBytes: {type: integer, format: int64}
        diskBytes: {type: integer, format: int64}
        processes: {type: integer}
    Policy:
      type: object
      description: A sandbox's clocks. What a request leaves out keeps its default or its value.
      properties:
        autoPause: {$ref: "#/components/schemas/Duration"}
        hibernateAfter: {$ref: "#/components/schemas/Duration"}
        maxRuntime: {$ref: "#/components/schemas/Duration"}
        autoDelete: {$ref: "#/components/schemas/Duration"}
        snapshotEvery: {$ref: "#/components/schemas/Duration"}
        snapshotKeep: {type: integer, description: How many periodic snapshots to keep.}
    Egress:
      type: object
      description: Outbound rules. Allow beats the other two, and nothing lifts the server's own guards.
      properties:
        noInternet: {type: boolean}
        allow: {type: array, items: {type: string}, description: "Addresses, ranges, domains and *.domain, each with an optional :PORT or :FIRST-LAST."}
        deny: {type: array, items: {type: string}, description: "Addresses and ranges, likewise."}
    VolumeMount:
      type: object
      required: [volume, path]
      properties:
        volume: {type: string, description: A volume's name or id.}
        path: {type: string}
        readOnly: {type: boolean}
    Hooks:
      type: object
      description: Shell lines that run in the sandbox around transitions, each for at most the timeout.
      properties:
        onStart: {type: string}
        onPause: {type: string}
        onResume: {type: string}
        timeout: {$ref: "#/components/schemas/Duration"}
    HookChange:
      type: object
      description: What is left out stays as it is, and an empty line removes its hook.
      properties:
        onStart: {type: string, x-go-type-skip-optional-pointer: false}
        onPause: {type: string, x-go-type-skip-optional-pointer: false}
        onResume: {type: string, x-go-type-skip-optional-pointer: false}
        timeout: {$ref: "#/components/schemas/Duration"}
    HibernateRequest:
      type: object
      properties:
        filesOnly: {type: boolean, description: Keep the files and drop the processes.}
    ExtendRequest:
      type: object
      required: [by]
      properties:
        by: {$ref: "#/components/schemas/Duration"}
    KeepAwakeRequest:
      type: object
      description: The time counts from now and replaces any earlier one, so 0s ends it.
      required: [for]
      properties:
        for: {$ref: "#/components/schemas/Duration"}
    SandboxSecrets:
      type: object
      required: [accessToken, trafficToken, env]
      properties:
        accessToken: {type: string, description: For E2B's data plane.}
        trafficToken: {type: string, description: For all ports that are not public.}
        env: {$ref: "#/components/schemas/Strings"}
    Port:
      type: object
      required: [url, private]
      properties:
        url: {type: string}
        secret: {type: boolean, description: "The URL holds a secret of the calling key, and opens the port to whoever has it."}
        private: {type: boolean, description: "The URL alone is not enough: requests must carry the headers."}
        headers:
          description: What a request to a private port must carry. Left out for read-only keys.
          allOf: [{$ref: "#/components/schemas/Strings"}]
    Event:
      type: object
      required: [seq, time, sandboxId, team, type, durationMs]
      properties:
        seq: {type: integer, format: int64, description: Orders all events.}
        time: {type: string, format: date-time}
        sandboxId: {type: string}
        team: {type: string}
        type:
          type: string
          description: >-
            create, pause, wake, hibernate, expire, recover, delete, delete-soon, memory-lost, adopt, update, snapshot,
            rollback, fork, hook, archive, move or volume.
        from: {$ref: "#/components/schemas/State"}
        to: {$ref: "#/components/schemas/State"}
        cause: {type: string, description: "idle, user, timeout, pressure, shutdown, request, timer, crash or retention."}
        durationMs: {type: number, format: double, description: How long the change took.}
        error: {type: string, description: Absent if it succeeded.}
        detail: {type: string}
        key: {type: string, description: "The id of the API key that acted, if one did."}
    EventList:
      type: object
      required: [events]
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
