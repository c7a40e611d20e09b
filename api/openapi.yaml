# Code generated from api/openapi/*.yaml by `make generate-api`. DO NOT EDIT.
openapi: 3.0.3
info:
  title: Torpor
  version: "1"
  description: |
    Torpor's own API. Every route wants an API key and sees only the records of that key's team.
    A read-only key may use GET routes, except those that reach inside a sandbox.
    Request bodies are JSON of at most 1 MiB, and unknown fields are refused.
    Responses may gain fields and enumerations may gain values.
  license:
    name: Apache-2.0
servers:
  - url: /torpor/v1
security:
  - bearer: []
  - apiKey: []
paths:
  /server:
    get:
      operationId: getServer
      tags: [server]
      summary: Describe the server and the calling key.
      responses:
        "200":
          description: The server.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ServerInfo"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/ssh:
    get:
      operationId: connectSSH
      tags: [commands]
      summary: Wake a sandbox, and speak SSH with it over a WebSocket. Refused to
        read-only keys.
      description: >-
        Binary messages carry the bytes of the SSH protocol. The API key is the only
        authentication, so SSH's method is none, and the host key means nothing. The
        user `default` stands for the one that the sandbox's commands run as.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      responses:
        "101": {description: The connection now carries SSH.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/diff:
    get:
      operationId: diffSandbox
      tags: [files]
      summary: List the files that differ from the template's or a snapshot's, without
        waking the sandbox. Refused to read-only keys.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - {name: snapshot, in: query, description: "A snapshot's id or name, to compare
            with in place of the template.", schema: {type: string}}
        - {name: path, in: query, description: Only this file or folder. The path
            is absolute., schema: {type: string}}
      responses:
        "200":
          description: The changes. A folder comes before what it holds.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Diff"}
        default: {$ref: "#/components/responses/Failure"}
  /archive:
    get:
      operationId: getArchive
      tags: [archive]
      summary: Say how far the archive lags. It needs an operator's key.
      responses:
        "200":
          description: The state of the archive.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ArchiveStatus"}
        default: {$ref: "#/components/responses/Failure"}
  /archive/sync:
    post:
      operationId: syncArchive
      tags: [archive]
      summary: Copy all that has changed, the files of awake sandboxes included, and
        wait for that. It needs an operator's key.
      responses:
        "200":
          description: The state of the archive, which has everything as it was when
            the request arrived.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ArchiveStatus"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/exec:
    post:
      operationId: exec
      tags: [commands]
      summary: Run a command to its end and return its output as text.
      description: The command may not ask for background, stdin or a terminal. If
        the caller leaves, it runs on.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/CommandRequest"}
      responses:
        "200":
          description: The command ended, well or not.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ExecResult"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/commands:
    parameters: [{$ref: "#/components/parameters/SandboxRef"}]
    post:
      operationId: startCommand
      tags: [commands]
      summary: Start a command or a terminal, and stream its output.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/CommandRequest"}
      responses:
        "200": {$ref: "#/components/responses/CommandStream"}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: listCommands
      tags: [commands]
      summary: List the commands that are running. It wakes the sandbox, and is refused
        to read-only keys.
      responses:
        "200":
          description: The commands.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/CommandList"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/commands/{command}/output:
    get:
      operationId: attachCommand
      tags: [commands]
      summary: Stream the output of a command that is running or has ended. Refused
        to read-only keys.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/CommandRef"
        - {name: offset, in: query, description: "The offset of the last event seen,
            to go on from there. The default is the beginning.", schema: {type: integer,
            format: int64}}
      responses:
        "200": {$ref: "#/components/responses/CommandStream"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/commands/{command}/input:
    post:
      operationId: sendInput
      tags: [commands]
      summary: Write to a command's standard input or terminal. Wait for the answer
        before sending more.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/CommandRef"
        - {name: close, in: query, description: Close standard input afterwards.,
          schema: {type: boolean}}
      requestBody:
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
      responses:
        "204": {description: It was written.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/commands/{command}/resize:
    post:
      operationId: resizeTerminal
      tags: [commands]
      summary: Change the size of a command's terminal.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/CommandRef"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/TerminalSize"}
      responses:
        "204": {description: It was resized.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/commands/{command}/signal:
    post:
      operationId: signalCommand
      tags: [commands]
      summary: Send a signal to a command and all that descends from it.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/CommandRef"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SignalRequest"}
      responses:
        "204": {description: It was sent.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/commands/{command}/hang-up:
    post:
      operationId: hangUpCommand
      tags: [commands]
      summary: Send SIGHUP to a command that the caller is leaving, without waking
        the sandbox.
      description: A sandbox that sleeps gets the signal when it next wakes.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/CommandRef"
        - {name: boots, in: query, description: "That of the start event. After a
            rollback or a reboot since, nothing is sent.", schema: {type: integer}}
      responses:
        "204": {description: "It will be sent, if the command still runs."}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/files:
    parameters:
      - $ref: "#/components/parameters/SandboxRef"
      - $ref: "#/components/parameters/GuestPath"
      - $ref: "#/components/parameters/GuestUser"
    get:
      operationId: readFile
      tags: [files]
      summary: Download a file. Like every route of files, it wakes the sandbox and
        is refused to read-only keys.
      parameters:
        - {name: offset, in: query, description: Start at this byte., schema: {type: integer,
            format: int64}}
      responses:
        "200":
          description: The content.
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
        default: {$ref: "#/components/responses/Failure"}
    put:
      operationId: writeFile
      tags: [files]
      summary: Upload a file and make its parents. An upload that is cut short leaves
        the old file.
      parameters:
        - {name: mode, in: query, description: "Permissions in octal. By default a
            file keeps its own, and a new one gets 644.", schema: {type: string}}
      requestBody:
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
      responses:
        "200": {$ref: "#/components/responses/OneFile"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: removeFile
      tags: [files]
      summary: Remove a file, or a folder and all that it holds.
      responses:
        "204": {description: Nothing is at the path.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/files/info:
    get:
      operationId: statFile
      tags: [files]
      summary: Describe a file or folder.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/GuestPath"
        - $ref: "#/components/parameters/GuestUser"
      responses:
        "200": {$ref: "#/components/responses/OneFile"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/files/list:
    get:
      operationId: listFiles
      tags: [files]
      summary: List what a folder holds.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/GuestPath"
        - $ref: "#/components/parameters/GuestUser"
      responses:
        "200":
          description: The entries, by name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/GuestFileList"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/files/tar:
    parameters:
      - $ref: "#/components/parameters/SandboxRef"
      - $ref: "#/components/parameters/GuestPath"
      - $ref: "#/components/parameters/GuestUser"
    get:
      operationId: readFolder
      tags: [files]
      summary: Download what a folder holds as a tar stream. The sandbox needs tar.
      description: The sandbox writes the stream, so unpack it with care. A failure
        midway cuts the connection.
      responses:
        "200":
          description: The archive.
          content:
            application/x-tar:
              schema: {type: string, format: binary}
        default: {$ref: "#/components/responses/Failure"}
    put:
      operationId: writeFolder
      tags: [files]
      summary: Unpack a tar stream into a folder, which is made if it is missing.
        The sandbox needs tar.
      requestBody:
        content:
          application/x-tar:
            schema: {type: string, format: binary}
      responses:
        "204": {description: It was unpacked.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes:
    get:
      operationId: listSandboxes
      tags: [sandboxes]
      summary: List sandboxes, newest first. None is woken.
      parameters:
        - {name: state, in: query, description: Any of these states., schema: {type: array,
            items: {type: string}}}
        - {name: label, in: query, description: "All of these labels, each as KEY=VALUE.",
          schema: {type: array, items: {type: string}}}
        - {name: template, in: query, description: A template's id or name., schema: {
            type: string}}
        - name: search
          in: query
          description: Up to 8 words. Each must be part of the id, the name, the template's
            name or a label as KEY=VALUE, in any case.
          schema: {type: string}
        - name: sort
          in: query
          description: >-
            name, state, template, size, createdAt, stateSince, lastUsedAt or deleteAt,
            with - before it to descend. It is refused if more than 10,000 match.
            A sandbox that changes between two pages may be on both or on neither.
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
      summary: Create a sandbox (201), or return the one that already has the name
        (200).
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
      summary: Change a sandbox's size, name, place or settings, all or none, without
        waking it.
      description: >-
        A live sandbox is resized or moved by a hibernation, and then woken unless
        it is held. Its processes go on. One call cannot do both.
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
      summary: Return a sandbox's variables, and the calling key's tokens for it.
        Refused to read-only keys.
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
      summary: Renew every key's tokens and secret URLs for a sandbox, without waking
        it.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      responses:
        "200": {$ref: "#/components/responses/OneSandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/ports/{port}:
    get:
      operationId: getPort
      tags: [sandboxes]
      summary: Return the URL of a port without waking the sandbox. A secret URL is
        refused to read-only keys.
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
        - {name: since, in: query, description: Only events from this time on., schema: {
            type: string, format: date-time}}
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
  /secrets:
    get:
      operationId: listSecrets
      tags: [secrets]
      summary: List the team's secrets. No route gives a value back.
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page, oldest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SecretList"}
        default: {$ref: "#/components/responses/Failure"}
  /secrets/{secret}:
    put:
      operationId: setSecret
      tags: [secrets]
      summary: Make a secret, or give it a new value, which its sandboxes use from
        their next request.
      parameters:
        - {name: secret, in: path, required: true, description: The secret's name.,
          schema: {type: string}}
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SecretValue"}
      responses:
        "200":
          description: The secret.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Secret"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteSecret
      tags: [secrets]
      summary: Remove a secret. Requests that hold its placeholder then fail.
      parameters:
        - {name: secret, in: path, required: true, description: The secret's name
            or id., schema: {type: string}}
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/connections:
    get:
      operationId: listConnections
      tags: [secrets]
      summary: List a sandbox's newest outbound connections, or those that follow
        `after`, oldest first. It wakes nothing, and finds deleted sandboxes too.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - {name: after, in: query, description: The seq of the last line that the
            caller has., schema: {type: integer, format: int64, x-go-type-skip-optional-pointer: false}}
        - $ref: "#/components/parameters/Limit"
      responses:
        "200":
          description: The connections.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ConnectionList"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/snapshots:
    post:
      operationId: createSnapshot
      tags: [snapshots]
      summary: Save a sandbox's files and memory while it runs on.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SnapshotRequest"}
      responses:
        "201": {$ref: "#/components/responses/OneSnapshot"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/fork:
    post:
      operationId: forkSandbox
      tags: [snapshots]
      summary: Copy a sandbox, with its running processes.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ForkRequest"}
      responses:
        "201":
          description: At least one copy was made.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ForkResult"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/rollback:
    post:
      operationId: rollbackSandbox
      tags: [snapshots]
      summary: Return a sandbox to a snapshot, after keeping its present state as
        another.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RollbackRequest"}
      responses:
        "200":
          description: The sandbox, and the snapshot that undoes the rollback.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/RollbackResult"}
        default: {$ref: "#/components/responses/Failure"}
  /snapshots:
    get:
      operationId: listSnapshots
      tags: [snapshots]
      summary: List snapshots, newest first.
      parameters:
        - {name: sandbox, in: query, description: Only those of this sandbox. A deleted
            sandbox has only its id., schema: {type: string}}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SnapshotList"}
        default: {$ref: "#/components/responses/Failure"}
  /snapshots/{snapshot}:
    parameters:
      - {name: snapshot, in: path, required: true, description: A snapshot's id or
          name., schema: {type: string}}
    get:
      operationId: getSnapshot
      tags: [snapshots]
      summary: Describe a snapshot.
      responses:
        "200": {$ref: "#/components/responses/OneSnapshot"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteSnapshot
      tags: [snapshots]
      summary: Delete a snapshot. Sandboxes made from it are not affected.
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/Failure"}
  /keys:
    get:
      operationId: listKeys
      tags: [teams]
      summary: List the team's keys, or every team's for an operator. Needs an admin
        key.
      parameters:
        - {name: team, in: query, description: Only this team's keys., schema: {type: string}}
      responses:
        "200":
          description: The keys, oldest first, without their secrets.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/KeyList"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createKey
      tags: [teams]
      summary: Make a key. Needs an admin key, and an operator's for another team.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/KeyRequest"}
      responses:
        "201":
          description: The key. This is the only time that its secret is shown.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Key"}
        default: {$ref: "#/components/responses/Failure"}
  /keys/{key}:
    delete:
      operationId: revokeKey
      tags: [teams]
      summary: Revoke a key. Needs an admin key.
      parameters:
        - {name: key, in: path, required: true, description: The key's id., schema: {
            type: string}}
      responses:
        "204": {description: The key no longer works.}
        default: {$ref: "#/components/responses/Failure"}
  /teams:
    get:
      operationId: listTeams
      tags: [teams]
      summary: Show the quota and use of the caller's team, or of every team for an
        operator.
      responses:
        "200":
          description: The teams, by name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TeamList"}
        default: {$ref: "#/components/responses/Failure"}
  /teams/{team}/quota:
    patch:
      operationId: updateQuota
      tags: [teams]
      summary: Change a team's quota. Needs an operator's key. What already runs is
        left alone.
      parameters:
        - {name: team, in: path, required: true, schema: {type: string}}
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/QuotaChange"}
      responses:
        "200":
          description: The team.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Team"}
        default: {$ref: "#/components/responses/Failure"}
  /templates:
    get:
      operationId: listTemplates
      tags: [templates]
      summary: List the built-in templates and the team's own.
      parameters:
        - {name: limit, in: query, description: "How many of the team's to return,
            from 1 to 1000, which is the default.", schema: {type: integer}}
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page of the team's, by name. The first begins with the
            built-in templates.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TemplateList"}
        default: {$ref: "#/components/responses/Failure"}
  /templates/{template}:
    parameters:
      - $ref: "#/components/parameters/TemplateRef"
    get:
      operationId: getTemplate
      tags: [templates]
      summary: Describe a template.
      responses:
        "200":
          description: The template.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Template"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteTemplate
      tags: [templates]
      summary: Delete a template, or with NAME:TAG only that tag. Its sandboxes and
        snapshots are not affected.
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/Failure"}
  /templates/{template}/export:
    parameters:
      - $ref: "#/components/parameters/TemplateRef"
    get:
      operationId: exportTemplate
      tags: [templates]
      summary: Download the files and configuration of NAME or NAME:TAG, as an image
        of one layer. A read-only key is refused.
      responses:
        "200":
          description: An OCI archive, which `docker load` also reads.
          content:
            application/x-tar:
              schema: {type: string, format: binary}
        default: {$ref: "#/components/responses/Failure"}
  /templates/{template}/tags:
    parameters:
      - $ref: "#/components/parameters/TemplateRef"
    post:
      operationId: tagTemplate
      tags: [templates]
      summary: Move tags to the build that NAME or NAME:TAG means.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/TemplateTagRequest"}
      responses:
        "204": {description: The tags name that build.}
        default: {$ref: "#/components/responses/Failure"}
  /templates/{template}/builds:
    parameters:
      - $ref: "#/components/parameters/TemplateRef"
    post:
      operationId: buildTemplate
      tags: [templates]
      summary: Start a build of NAME or NAME:TAG, and make the template if it is new.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/TemplateBuildRequest"}
      responses:
        "202":
          description: The build, which goes on in the background.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TemplateBuild"}
        default: {$ref: "#/components/responses/Failure"}
  /templates/{template}/builds/{build}:
    parameters:
      - $ref: "#/components/parameters/TemplateRef"
      - $ref: "#/components/parameters/TemplateBuildID"
    get:
      operationId: getTemplateBuild
      tags: [templates]
      summary: Describe a build.
      responses:
        "200":
          description: The build.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TemplateBuild"}
        default: {$ref: "#/components/responses/Failure"}
  /templates/{template}/builds/{build}/log:
    parameters:
      - $ref: "#/components/parameters/TemplateRef"
      - $ref: "#/components/parameters/TemplateBuildID"
    get:
      operationId: followTemplateBuild
      tags: [templates]
      summary: Stream a build's log until the build ends.
      parameters:
        - {name: offset, in: query, description: How many lines to skip., schema: {
            type: integer}}
      responses:
        "200":
          description: One JSON object a line. Empty lines keep the connection open.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/TemplateLogLine"}
        default: {$ref: "#/components/responses/Failure"}
  /templates/{template}/builds/{build}/cancel:
    parameters:
      - $ref: "#/components/parameters/TemplateRef"
      - $ref: "#/components/parameters/TemplateBuildID"
    post:
      operationId: cancelTemplateBuild
      tags: [templates]
      summary: Fail a build, unless it has ended.
      responses:
        "204": {description: The build has ended.}
        default: {$ref: "#/components/responses/Failure"}
  /template-uploads:
    post:
      operationId: uploadTemplateFiles
      tags: [templates]
      summary: Send a build's context or an image, for one build within the hour.
      requestBody:
        required: true
        description: A tar archive, which may be compressed with gzip or zstd.
        content:
          application/x-tar:
            schema: {type: string, format: binary}
      responses:
        "201":
          description: The upload.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TemplateUpload"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/commands/{command}/terminal:
    get:
      operationId: connectTerminal
      tags: [commands]
      summary: Carry a terminal's input and output over a WebSocket, without waking
        the sandbox. Refused to read-only keys.
      description: >-
        Each message is JSON text: a TerminalInput from the client, or a TerminalEvent
        from the server. The subprotocol is `torpor.terminal`. A browser, which cannot
        set headers, also offers `torpor.key.` followed by its API key, and must come
        from the server's own origin. Input wakes the sandbox. The command runs on
        when the socket closes.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/CommandRef"
        - {name: offset, in: query, description: "The offset of the last event seen,
            to go on from there. The default is the beginning.", schema: {type: integer,
            format: int64}}
        - {name: boots, in: query, description: "That of the command's start event.
            The default is the sandbox's present count.", schema: {type: integer}}
      responses:
        "101": {description: The connection now carries the terminal.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/threads:
    get:
      operationId: listThreads
      tags: [threads]
      summary: List a sandbox's threads without waking it. A command that names a
        thread makes it.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      responses:
        "200":
          description: The threads, by name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ThreadList"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/threads/{thread}:
    delete:
      operationId: deleteThread
      tags: [threads]
      summary: Forget a thread's directory, variables and history.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/ThreadName"
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/threads/{thread}/log:
    get:
      operationId: getThreadLog
      tags: [threads]
      summary: Return the end of a thread's history without waking the sandbox. Refused
        to read-only keys.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/ThreadName"
        - {name: before, in: query, description: Only entries with a lower seq., schema: {
            type: integer, format: int64}}
        - $ref: "#/components/parameters/Limit"
      responses:
        "200":
          description: The entries, oldest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ThreadLog"}
        default: {$ref: "#/components/responses/Failure"}
  /usage:
    get:
      operationId: getUsage
      tags: [usage]
      summary: Add up and price the team's usage, or every team's for an operator.
        No sandbox is woken.
      parameters:
        - {name: by, in: query, description: "sandbox (the default), team, day or
            label:KEY. Days are UTC.", schema: {type: string}}
        - {name: since, in: query, description: The default is the beginning., schema: {
            type: string, format: date-time}}
        - {name: until, in: query, description: The default is now., schema: {type: string,
            format: date-time}}
        - {name: team, in: query, description: Only this team., schema: {type: string}}
        - {name: sandbox, in: query, description: "Only this sandbox, by id or name.
            It may have been deleted.", schema: {type: string}}
        - {name: label, in: query, description: "Only sandboxes with all of these
            labels, each as KEY=VALUE.", schema: {type: array, items: {type: string}}}
        - {name: top, in: query, description: Return only this many rows. The total
            and the cost still cover all., schema: {type: integer}}
      responses:
        "200":
          description: The report.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/UsageReport"}
        default: {$ref: "#/components/responses/Failure"}
  /usage/states:
    get:
      operationId: getStateTotals
      tags: [usage]
      summary: Count the team's sandboxes in each state, and what they hold.
      responses:
        "200":
          description: One total for each state that has a sandbox.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/StateTotalList"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/timeline:
    get:
      operationId: getTimeline
      tags: [usage]
      summary: Return a sandbox's states, CPU, memory and disk over time, without
        waking it. It may have been deleted.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - {name: since, in: query, description: The default is its creation., schema: {
            type: string, format: date-time}}
      responses:
        "200":
          description: The timeline.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Timeline"}
        default: {$ref: "#/components/responses/Failure"}
  /volumes:
    get:
      operationId: listVolumes
      tags: [volumes]
      summary: List the team's volumes.
      responses:
        "200":
          description: The volumes, in order of name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/VolumeList"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createVolume
      tags: [volumes]
      summary: Make a volume. One in S3, or for another team, needs an operator's
        key.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/VolumeRequest"}
      responses:
        "201":
          description: The volume.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Volume"}
        default: {$ref: "#/components/responses/Failure"}
  /volumes/{volume}:
    get:
      operationId: getVolume
      tags: [volumes]
      summary: Describe a volume.
      parameters:
        - {$ref: "#/components/parameters/VolumeRef"}
      responses:
        "200":
          description: The volume.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Volume"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteVolume
      tags: [volumes]
      summary: Delete a volume that no sandbox mounts. The objects of a bucket stay.
      parameters:
        - {$ref: "#/components/parameters/VolumeRef"}
        - {name: force, in: query, description: Discard files that have not reached
            the bucket., schema: {type: boolean}}
      responses:
        "204": {description: The volume is gone.}
        default: {$ref: "#/components/responses/Failure"}
  /webhooks:
    get:
      operationId: listWebhooks
      tags: [webhooks]
      summary: List the team's webhooks and how their deliveries stand. Needs an admin
        key.
      responses:
        "200":
          description: The webhooks, oldest first, without their secrets.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/WebhookList"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createWebhook
      tags: [webhooks]
      summary: Have the team's events from now on posted to a URL. Needs an admin
        key.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/WebhookRequest"}
      responses:
        "201":
          description: The webhook. This is the only time that its secret is shown.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Webhook"}
        default: {$ref: "#/components/responses/Failure"}
  /webhooks/{webhook}:
    delete:
      operationId: deleteWebhook
      tags: [webhooks]
      summary: Remove a webhook, and what it was still owed. Needs an admin key.
      parameters:
        - {name: webhook, in: path, required: true, description: The webhook's id.,
          schema: {type: string}}
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/Failure"}
  /workers:
    get:
      operationId: listWorkers
      tags: [workers]
      summary: List the workers of a cluster. It needs an operator's key.
      responses:
        "200":
          description: The workers, in the order that they joined.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/WorkerList"}
        default: {$ref: "#/components/responses/Failure"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    apiKey: {type: apiKey, in: header, name: X-API-Key}
  parameters:
    SandboxRef:
      name: sandbox
      in: path
      required: true
      description: A sandbox's id or name.
      schema: {type: string}
    Limit:
      name: limit
      in: query
      description: The most items to return, up to 1000. The default is 100.
      schema: {type: integer}
    Cursor:
      name: cursor
      in: query
      description: The nextCursor of the page before.
      schema: {type: string}
    CommandRef:
      name: command
      in: path
      required: true
      description: A command's id or pid.
      schema: {type: string}
    GuestPath:
      name: path
      in: query
      required: true
      description: A relative path is taken from the user's home.
      schema: {type: string}
    GuestUser:
      name: user
      in: query
      description: Whose home that is, and who owns what is written. The default is
        the sandbox's user.
      schema: {type: string}
    EventsSandbox:
      name: sandbox
      in: query
      description: A sandbox's id or name. A deleted sandbox has only its id.
      schema: {type: string}
    EventsAfter:
      name: after
      in: query
      description: The seq of the last event seen, or 0 to start from the first of
        all.
      schema: {type: integer, format: int64, x-go-type-skip-optional-pointer: false}
    TemplateRef: {name: template, in: path, required: true, description: A template's
        name or id., schema: {type: string}}
    TemplateBuildID: {name: build, in: path, required: true, description: A build's
        id., schema: {type: string}}
    ThreadName: {name: thread, in: path, required: true, schema: {type: string}}
    VolumeRef: {name: volume, in: path, required: true, description: The volume's
        id or name., schema: {type: string}}
  responses:
    Failure:
      description: The request failed.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    CommandStream:
      description: >-
        One event a line: start, then output, then exit or error. The stream goes
        on across the sandbox's sleep. An empty line is sent every 15 seconds.
      content:
        application/x-ndjson:
          schema: {$ref: "#/components/schemas/CommandEvent"}
    OneFile:
      description: The file.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/GuestFile"}
    OneSandbox:
      description: The sandbox as it now is.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Sandbox"}
    OneSnapshot:
      description: The snapshot.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Snapshot"}
  schemas:
    Error:
      type: object
      required: [code, message]
      properties:
        code:
          type: string
          description: >-
            One of invalid (400), unauthenticated (401), forbidden (403), not_found
            (404), conflict (409), asleep (409), expired (410), too_large (413), exhausted
            (429), internal (500), damaged (500), unavailable (503) and no_space (507).
        message: {type: string, description: "The cause and, where there is one, the
            cure."}
    Duration:
      type: string
      description: A length of time such as 500ms, 30s, 1h30m or 7d, or never.
      example: 10m
    Strings:
      type: object
      additionalProperties: {type: string}
      x-go-type: map[string]string
    ServerInfo:
      type: object
      required: [version, domain, team, keyId, role, operator]
      properties:
        version: {type: string}
        domain: {type: string, description: Sandbox ports are served at PORT-ID.DOMAIN.}
        team: {type: string}
        keyId: {type: string}
        role: {$ref: "#/components/schemas/Role"}
        operator: {type: boolean, description: Whether the key may manage every team's
            keys and quotas.}
    Diff:
      type: object
      required: [changes, incomplete]
      properties:
        changes: {type: array, items: {$ref: "#/components/schemas/FileChange"}}
        incomplete: {type: boolean, description: "Some were left out: there are over
            250,000, their paths take over 32 MiB, or folders nest over 256 deep."}
    FileChange:
      type: object
      required: [change, path, type, size]
      properties:
        change: {type: string, description: "added, changed or removed."}
        path: {type: string, description: Bytes that are not UTF-8 show as U+FFFD.}
        type: {type: string, description: "file, folder, link or other: what it is
            now, or was before it was removed."}
        size: {type: integer, format: int64, description: Zero for anything but a
            file.}
    ArchiveStatus:
      type: object
      description: The counts are of the sandboxes and snapshots of every team.
      required: [url, current, evicted, awake, waiting, problems]
      properties:
        url: {type: string}
        current: {type: integer, description: Those whose copy is the same as what
            the server has.}
        evicted: {type: integer, description: Those of current whose files are only
            in the archive.}
        awake: {type: integer, description: "Running and paused sandboxes, whose files
            are copied periodically."}
        waiting: {type: integer, description: Those that have changed and are yet
            to be copied.}
        oldestCopyAt: {type: string, format: date-time, description: "The stalest
            copy among the awake and the waiting, or the creation of one that has
            none."}
        problems: {type: array, items: {type: string}, description: The last errors
            of up to 20 jobs that are failing.}
    CommandRequest:
      type: object
      description: Give line or args. A terminal with neither gets a login shell.
      properties:
        line: {type: string, description: A shell line.}
        args: {type: array, items: {type: string}, description: "A program and its
            arguments, run with no shell."}
        user: {type: string}
        cwd: {type: string}
        env: {$ref: "#/components/schemas/Strings"}
        timeout: {$ref: "#/components/schemas/Duration"}
        thread: {type: string, description: "Run in this thread, which is made if
            it is new, once its earlier commands have ended."}
        stdin: {type: boolean, description: Keep standard input open for sendInput.
            Otherwise it is empty.}
        terminal:
          allOf: [{$ref: "#/components/schemas/TerminalSize"}]
          x-go-type: "*TerminalSize"
        background: {type: boolean, description: End the stream after the start event.}
        hangUp: {type: boolean, description: "Send SIGHUP if the caller leaves first,
            as the hang-up route does. Otherwise the command runs on."}
    TerminalSize:
      type: object
      required: [cols, rows]
      properties:
        cols: {type: integer, x-go-type: uint16}
        rows: {type: integer, x-go-type: uint16}
    SignalRequest:
      type: object
      properties:
        signal: {type: string, description: "A name such as INT or SIGKILL, or a number.
            The default is TERM."}
    CommandEvent:
      type: object
      required: [type, offset]
      properties:
        type:
          type: string
          description: A terminal's output is stdout. A gap stands for output that
            was dropped because nobody read it in time.
          enum: [start, stdout, stderr, gap, exit, error]
        offset: {type: integer, format: int64, description: "How many bytes of output,
            of both streams, lie before the next event."}
        id: {type: string, description: "In start. Unlike a pid, it is never used
            again."}
        pid: {type: integer, x-go-name: PID, description: In start.}
        terminal: {type: boolean, description: In start.}
        boots: {type: integer, description: "In start. The sandbox's count of boots
            and rollbacks."}
        data: {type: string, format: byte, description: In stdout and stderr.}
        missed: {type: integer, format: int64, description: "In gap, in bytes."}
        exit:
          allOf: [{$ref: "#/components/schemas/CommandExit"}]
          x-go-type: "*CommandExit"
        error:
          allOf: [{$ref: "#/components/schemas/Error"}]
          x-go-type: "*Error"
    CommandExit:
      type: object
      required: [code]
      properties:
        code: {type: integer, description: "As a shell gives it: 128 plus the signal,
            if one ended the command."}
        signal: {type: string}
        timedOut: {type: boolean}
        outOfMemory: {type: boolean}
    ExecResult:
      type: object
      required: [exit, stdout, stderr]
      properties:
        exit: {$ref: "#/components/schemas/CommandExit"}
        stdout: {type: string, description: The last 1 MiB. Bytes that are not UTF-8
            are replaced.}
        stderr: {type: string, description: Likewise.}
        truncated: {type: boolean, description: Some output is missing.}
    Command:
      type: object
      required: [pid, args]
      properties:
        pid: {type: integer, x-go-name: PID}
        args: {type: array, items: {type: string}}
        cwd: {type: string}
        tag: {type: string}
    CommandList:
      type: object
      required: [commands]
      properties:
        commands: {type: array, items: {$ref: "#/components/schemas/Command"}}
    GuestFile:
      type: object
      required: [name, path, type, size, mode, owner, group]
      properties:
        name: {type: string}
        path: {type: string}
        type: {type: string, enum: [file, folder, other], description: A link has
            the type of its target.}
        size: {type: integer, format: int64}
        mode: {type: string, description: Permissions in octal.}
        owner: {type: string}
        group: {type: string}
        modifiedAt: {type: string, format: date-time}
        linkTarget: {type: string}
    GuestFileList:
      type: object
      required: [files]
      properties:
        files: {type: array, items: {$ref: "#/components/schemas/GuestFile"}}
    State:
      type: string
      description: Only events have deleted.
      enum: [running, paused, hibernated, expired, deleted]
    Sandbox:
      type: object
      required: [id, team, state, cause, labels, resources, policy, egress, publicPorts,
        privatePorts, volumes, hooks, hasMemory, boots, createdAt, stateSince, lastUsedAt]
      properties:
        id: {type: string}
        name: {type: string}
        team: {type: string}
        state: {$ref: "#/components/schemas/State"}
        cause: {type: string, description: What brought it into this state. See Event.}
        hold: {type: string, description: "pause or max-runtime, when it sleeps for
            a reason other than idleness, pressure or shutdown."}
        problem: {type: string, description: "Why the last transition failed, until
            one succeeds."}
        labels: {$ref: "#/components/schemas/Strings"}
        template: {type: string}
        templateId: {type: string}
        parent: {type: string, description: The snapshot or sandbox that it was copied
            from.}
        resources: {$ref: "#/components/schemas/Resources"}
        policy: {$ref: "#/components/schemas/Policy"}
        egress: {$ref: "#/components/schemas/Egress"}
        secrets: {type: array, items: {$ref: "#/components/schemas/SecretGrant"}}
        publicPorts: {type: boolean, description: Its ports open to its id alone.}
        privatePorts: {type: boolean, description: "Its ports open only to the traffic
            token. With neither, they have secret URLs."}
        volumes: {type: array, items: {$ref: "#/components/schemas/VolumeMount"}}
        hooks: {$ref: "#/components/schemas/Hooks"}
        hasMemory: {type: boolean, description: False if its next wake will boot it
            from its disk.}
        boots: {type: integer, description: Counts starts from disk and rollbacks.}
        engine: {type: string, description: The digest of the gVisor build that it
            runs or was saved under.}
        agent: {type: string, description: The digest of its guest agent.}
        worker: {type: string, description: "In a cluster, the name of the worker
            that has it, or last had it."}
        pool: {type: string, description: "The pool that it asked for, or else that
            of its worker."}
        region: {type: string, description: "The region that it asked for, or else
            that of its worker."}
        domain: {type: string, description: "The domain of the region that holds it,
            or else the server's. Its ports are beneath that."}
        runtimeLeft: {$ref: "#/components/schemas/Duration"}
        createdAt: {type: string, format: date-time}
        stateSince: {type: string, format: date-time}
        lastUsedAt: {type: string, format: date-time}
        keepAwakeUntil: {type: string, format: date-time}
        wakeAt: {type: string, format: date-time, description: When the timer is due
            for which the sleeping sandbox will be woken.}
        wakeFor: {type: string, description: "The process that waits for that timer,
            such as `sleep (PID 42)`."}
        timeoutAt: {type: string, format: date-time, description: The deadline that
            an E2B client set.}
        deleteAt: {type: string, format: date-time, description: When auto-delete
            or retention will remove it.}
        archivedAt: {type: string, format: date-time, description: When it was last
            copied to the archive.}
        evicted: {type: boolean, description: "Its files are only in the archive,
            and are fetched when they are next needed."}
        memoryLostAt: {type: string, format: date-time, description: When a fault
            last cost it its processes.}
    SandboxList:
      type: object
      required: [sandboxes]
      properties:
        sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
        nextCursor: {type: string, description: Absent on the last page.}
    SandboxRequest:
      type: object
      properties:
        name: {type: string, description: "Unique in the team, which makes the request
            safe to repeat."}
        template: {type: string, description: "The default is base, unless the server
            sets another."}
        snapshot: {type: string, description: "A snapshot to start from, in place
            of a template."}
        labels: {$ref: "#/components/schemas/Strings"}
        env: {$ref: "#/components/schemas/Strings"}
        resources: {$ref: "#/components/schemas/Resources"}
        policy: {$ref: "#/components/schemas/Policy"}
        egress: {$ref: "#/components/schemas/Egress"}
        secrets: {type: array, items: {$ref: "#/components/schemas/SecretGrant"}}
        publicPorts: {type: boolean, description: "Its ports open to its id alone.
            By default they open to a secret URL, or the traffic token."}
        privatePorts: {type: boolean, description: Requests to its ports must carry
            the traffic token.}
        volumes: {type: array, items: {$ref: "#/components/schemas/VolumeMount"}}
        hooks: {$ref: "#/components/schemas/Hooks"}
        pool: {type: string, description: "In a cluster, the pool of workers that
            it must run on."}
        region: {type: string, description: "In a cluster, the region that it must
            run in."}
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
          description: True opens the ports to the id alone. False gives secret URLs
            to those that are open.
          x-go-type-skip-optional-pointer: false
        pool:
          type: string
          description: In a cluster, the pool to move it to. An empty one is the team's
            default.
          x-go-type-skip-optional-pointer: false
        region:
          type: string
          description: In a cluster, the region to move it to. An empty one lets it
            run in any.
          x-go-type-skip-optional-pointer: false
    Resources:
      type: object
      description: What a request leaves out comes from the template or snapshot,
        or stays as it is. A disk cannot shrink.
      properties:
        cpus: {type: integer, x-go-name: CPUs}
        memoryBytes: {type: integer, format: int64}
        diskBytes: {type: integer, format: int64}
        processes: {type: integer}
    Policy:
      type: object
      description: A sandbox's clocks. What a request leaves out keeps its default
        or its value.
      properties:
        autoPause: {$ref: "#/components/schemas/Duration"}
        hibernateAfter: {$ref: "#/components/schemas/Duration"}
        maxRuntime: {$ref: "#/components/schemas/Duration"}
        autoDelete: {$ref: "#/components/schemas/Duration"}
        snapshotEvery: {$ref: "#/components/schemas/Duration"}
        snapshotKeep: {type: integer, description: How many periodic snapshots to
            keep.}
    Egress:
      type: object
      description: Outbound rules. Allow beats the other two, and nothing lifts the
        server's own guards.
      properties:
        noInternet: {type: boolean}
        allow: {type: array, items: {type: string}, description: "Addresses, ranges,
            domains and *.domain, each with an optional :PORT or :FIRST-LAST."}
        deny: {type: array, items: {type: string}, description: "Addresses and ranges,
            likewise."}
    VolumeMount:
      type: object
      required: [volume, path]
      properties:
        volume: {type: string, description: A volume's name or id.}
        path: {type: string}
        readOnly: {type: boolean}
    Hooks:
      type: object
      description: Shell lines that run in the sandbox around transitions, each for
        at most the timeout.
      properties:
        onStart: {type: string}
        onPause: {type: string}
        onResume: {type: string}
        timeout: {$ref: "#/components/schemas/Duration"}
    HookChange:
      type: object
      description: What is left out stays as it is, and an empty line removes its
        hook.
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
      description: The time counts from now and replaces any earlier one, so 0s ends
        it.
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
        secret: {type: boolean, description: "The URL holds a secret of the calling
            key, and opens the port to whoever has it."}
        private: {type: boolean, description: "The URL alone is not enough: requests
            must carry the headers."}
        headers:
          description: What a request to a private port must carry. Left out for read-only
            keys.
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
            create, pause, wake, hibernate, expire, recover, delete, delete-soon,
            memory-lost, adopt, update, snapshot, rollback, fork, hook, archive, move
            or volume.
        from: {$ref: "#/components/schemas/State"}
        to: {$ref: "#/components/schemas/State"}
        cause: {type: string, description: "idle, user, timeout, pressure, shutdown,
            request, timer, crash or retention."}
        durationMs: {type: number, format: double, description: How long the change
            took.}
        error: {type: string, description: Absent if it succeeded.}
        detail: {type: string}
        key: {type: string, description: "The id of the API key that acted, if one
            did."}
    EventList:
      type: object
      required: [events]
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
    SecretValue:
      type: object
      required: [value]
      properties:
        value: {type: string, description: One line of up to 64 KiB. White space around
            it is dropped.}
    Secret:
      type: object
      required: [id, name, version, createdAt, updatedAt]
      properties:
        id: {type: string}
        name: {type: string}
        version: {type: integer, description: Starts at 1 and rises with each new
            value.}
        locked: {type: boolean, description: The server lacks the key that its value
            was encrypted with.}
        createdAt: {type: string, format: date-time}
        updatedAt: {type: string, format: date-time}
    SecretList:
      type: object
      required: [secrets]
      properties:
        secrets: {type: array, items: {$ref: "#/components/schemas/Secret"}}
        nextCursor: {type: string}
    SecretGrant:
      type: object
      description: A variable that holds a placeholder, which is replaced by the secret's
        value in the headers of HTTPS requests to the hosts.
      required: [variable, secret, hosts]
      properties:
        variable: {type: string}
        secret: {type: string, description: The secret's name.}
        hosts: {type: array, items: {type: string}, description: "Domains and *.domain,
            with :PORT if that is not 443."}
    Connection:
      type: object
      description: The attempts of one second that went to one place.
      required: [seq, time, allowed, count, sentBytes, receivedBytes]
      properties:
        seq: {type: integer, format: int64}
        time: {type: string, format: date-time}
        protocol: {type: string, description: "tcp, udp, icmp, another's number, or
            dns for a refused name. Absent for attempts that came too fast to be listed."}
        name: {type: string, description: "The domain that led there, if one is known."}
        address: {type: string}
        port: {type: integer}
        allowed: {type: boolean}
        count: {type: integer, format: int64}
        sentBytes: {type: integer, format: int64, description: It grows while a connection
            is open.}
        receivedBytes: {type: integer, format: int64}
        secrets: {type: array, items: {type: string}, description: The names of the
            secrets that were used.}
    ConnectionList:
      type: object
      required: [sandboxId, connections]
      properties:
        sandboxId: {type: string}
        connections: {type: array, items: {$ref: "#/components/schemas/Connection"}}
    Snapshot:
      type: object
      required: [id, team, sandboxId, reason, hasMemory, resources, createdAt]
      properties:
        id: {type: string}
        name: {type: string}
        team: {type: string}
        sandboxId: {type: string, description: "Its source, which may since have been
            deleted."}
        reason: {type: string, description: "user, periodic, rollback, or recovered
            for the files of a lost worker that returned."}
        hasMemory: {type: boolean, description: False if it holds files only.}
        memoryBytes: {type: integer, format: int64, description: The size of its memory
            image.}
        template: {type: string}
        resources: {$ref: "#/components/schemas/Resources"}
        engine: {type: string}
        createdAt: {type: string, format: date-time}
        archivedAt: {type: string, format: date-time}
        evicted: {type: boolean, description: "Its files are only in the archive,
            and are fetched when they are next needed."}
    SnapshotList:
      type: object
      required: [snapshots]
      properties:
        snapshots: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
        nextCursor: {type: string, description: Absent on the last page.}
    SnapshotRequest:
      type: object
      properties:
        name: {type: string, description: An older snapshot that has the name keeps
            only its id.}
        filesOnly: {type: boolean, description: Leave out memory and processes.}
    ForkRequest:
      type: object
      properties:
        count: {type: integer, description: "From 1, the default, to 100."}
    ForkResult:
      type: object
      required: [sandboxes, errors]
      properties:
        sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
        errors: {type: array, items: {$ref: "#/components/schemas/Error"}, description: One
            for each copy that failed.}
    RollbackRequest:
      type: object
      required: [snapshot]
      properties:
        snapshot: {type: string, description: A snapshot's id or name.}
    RollbackResult:
      type: object
      required: [sandbox, kept]
      properties:
        sandbox: {$ref: "#/components/schemas/Sandbox"}
        kept: {$ref: "#/components/schemas/Snapshot"}
    Team:
      type: object
      required: [name, quota, use]
      properties:
        name: {type: string}
        quota: {$ref: "#/components/schemas/Quota"}
        use: {$ref: "#/components/schemas/TeamUse"}
    TeamList:
      type: object
      required: [teams]
      properties:
        teams: {type: array, items: {$ref: "#/components/schemas/Team"}}
    TeamUse:
      type: object
      required: [awake, cpus, memoryBytes, storageBytes]
      properties:
        awake: {type: integer, description: Running sandboxes.}
        cpus: {type: integer, x-go-name: CPUs, description: Of running sandboxes.}
        memoryBytes: {type: integer, format: int64, description: Of running and paused
            sandboxes.}
        storageBytes: {type: integer, format: int64, description: "Of disks, memory
            images, snapshots and volumes."}
    Quota:
      type: object
      description: Limits on what TeamUse counts. Zero means no limit.
      required: [awake, cpus, memoryBytes, storageBytes, requestRate]
      properties:
        awake: {type: integer}
        cpus: {type: integer, x-go-name: CPUs}
        memoryBytes: {type: integer, format: int64}
        storageBytes: {type: integer, format: int64}
        requestRate: {type: integer, description: "Requests a second, of those that
            carry an API key."}
    QuotaChange:
      type: object
      description: As Quota. What is left out stays as it is.
      properties:
        awake: {type: integer, x-go-type-skip-optional-pointer: false}
        cpus: {type: integer, x-go-name: CPUs, x-go-type-skip-optional-pointer: false}
        memoryBytes: {type: integer, format: int64, x-go-type-skip-optional-pointer: false}
        storageBytes: {type: integer, format: int64, x-go-type-skip-optional-pointer: false}
        requestRate: {type: integer, x-go-type-skip-optional-pointer: false}
    Role:
      type: string
      enum: [admin, member, read-only]
    KeyRequest:
      type: object
      properties:
        name: {type: string, description: Who or what will use the key.}
        team: {type: string, description: The default is the caller's. A team exists
            from its first key on.}
        role: {$ref: "#/components/schemas/Role"}
    Key:
      type: object
      required: [id, team, role, hint, createdAt]
      properties:
        id: {type: string, description: What events name.}
        name: {type: string}
        team: {type: string}
        role: {$ref: "#/components/schemas/Role"}
        hint: {type: string, description: The last four characters of the secret.}
        createdAt: {type: string, format: date-time}
        revokedAt: {type: string, format: date-time}
        secret: {type: string, description: Only in the answer to createKey.}
    KeyList:
      type: object
      required: [keys]
      properties:
        keys: {type: array, items: {$ref: "#/components/schemas/Key"}}
    Template:
      type: object
      required: [id, name, builtIn, public, ready, tags, builds, createdAt, updatedAt]
      properties:
        id: {type: string}
        name: {type: string}
        team: {type: string, description: Absent for a built-in template.}
        builtIn: {type: boolean}
        public: {type: boolean, description: Whether every team may start sandboxes
            from it.}
        ready: {type: boolean, description: Whether it has a finished build. A built-in
            template is built on first use.}
        tags:
          type: object
          description: The id of the build that each tag names. A bare name means
            the tag `default`.
          additionalProperties: {type: string}
        builds:
          type: array
          description: The tagged builds and the last ten, newest first.
          items: {$ref: "#/components/schemas/TemplateBuild"}
        createdAt: {type: string, format: date-time}
        updatedAt: {type: string, format: date-time}
    TemplateList:
      type: object
      required: [templates]
      properties:
        templates: {type: array, items: {$ref: "#/components/schemas/Template"}}
        nextCursor: {type: string, description: Absent on the last page.}
    TemplateBuild:
      type: object
      required: [id, templateID, status, createdAt]
      properties:
        id: {type: string}
        templateID: {type: string}
        status: {type: string, description: "One of waiting, building, ready and failed."}
        step: {type: string, description: The step that is running or that failed.}
        error: {type: string}
        sizeBytes: {type: integer, format: int64, description: "All its files, also
            those that it shares with other templates."}
        resources: {$ref: "#/components/schemas/Resources"}
        user: {type: string}
        workdir: {type: string}
        start: {type: string}
        ready: {type: string}
        entrypoint: {type: array, items: {type: string}, description: The image's
            ENTRYPOINT.}
        cmd: {type: array, items: {type: string}, description: The image's CMD.}
        healthcheck: {type: array, items: {type: string}, description: The program
            and arguments of the image's HEALTHCHECK.}
        savedRunning: {type: boolean, description: Whether new sandboxes begin with
            its processes running.}
        createdAt: {type: string, format: date-time}
        finishedAt: {type: string, format: date-time}
    TemplateBuildRequest:
      type: object
      description: Give exactly one of from, imageUpload, dockerfile and fromSandbox.
      properties:
        from: {type: string, description: A template or an image in a registry.}
        imageUpload: {type: string, description: The id of an upload that holds an
            OCI layout or a `docker save` file.}
        dockerfile: {type: string, description: The text of a Dockerfile.}
        fromSandbox: {type: string, description: A sandbox whose files are taken as
            they are now.}
        contextUpload: {type: string, description: The id of the upload that the Dockerfile
            copies from. The server applies no .dockerignore.}
        buildArgs: {$ref: "#/components/schemas/Strings"}
        secrets:
          type: object
          description: The contents, by id, for `RUN --mount=type=secret`. They are
            used for one build and never stored.
          additionalProperties: {type: string, format: byte}
        target: {type: string, description: The stage to build. The default is the
            last.}
        noCache: {type: boolean}
        start: {type: string, description: A shell line that starts the template's
            processes.}
        ready: {type: string, description: A shell line that succeeds once they are
            ready to be saved.}
        startImage: {type: boolean, description: "Take start from the image's ENTRYPOINT
            and CMD, and the default of ready from its HEALTHCHECK."}
        readyTimeout: {$ref: "#/components/schemas/Duration"}
        resources: {$ref: "#/components/schemas/Resources"}
        tags: {type: array, items: {type: string}, description: Moved to the build
            if it succeeds. The default is `default`.}
        credentials: {type: array, items: {$ref: "#/components/schemas/RegistryCredential"}}
    RegistryCredential:
      type: object
      description: It is used for one build and never stored.
      required: [registry]
      properties:
        registry: {type: string, description: "A host with its port if it has one,
            such as ghcr.io."}
        username: {type: string}
        password: {type: string}
        identityToken: {type: string}
    TemplateTagRequest:
      type: object
      required: [tags]
      properties:
        tags: {type: array, items: {type: string}}
    TemplateLogLine:
      type: object
      required: [time, level, message]
      properties:
        time: {type: string, format: date-time}
        level: {type: string, description: "One of info, warn and error."}
        message: {type: string}
    TemplateUpload:
      type: object
      required: [id]
      properties:
        id: {type: string}
    TerminalInput:
      type: object
      description: A message of up to 128 KiB.
      properties:
        data: {type: string, format: byte, description: Keys. Send no more until a
            written event names their id.}
        id:
          type: string
          description: >-
            With data: up to 64 letters and digits, never used for other data. Data
            that is sent again under its id, also on another socket, is written once.
        size:
          description: A sandbox that sleeps gets it with the next data.
          allOf: [{$ref: "#/components/schemas/TerminalSize"}]
          x-go-type: "*TerminalSize"
        shown: {type: integer, format: int64, description: The offset of the last
            event that the client has dealt with. Output waits while it is 128 KiB
            ahead of that.}
    TerminalEvent:
      type: object
      required: [type]
      properties:
        type:
          type: string
          description: >-
            start, once the sandbox is awake; output; gap; written; or alive, at once
            and every 5 seconds. The last is exit; lost, if the command is gone; or
            error, after which another socket may succeed.
        id: {type: string, description: "In start, the command's. In written, the
            input's."}
        offset: {type: integer, format: int64, description: "In output and gap, where
            the next event begins. In start, where the output that no client has had
            begins."}
        data: {type: string, format: byte, description: In output.}
        missed: {type: integer, format: int64, description: "In gap, in bytes."}
        exit:
          allOf: [{$ref: "#/components/schemas/CommandExit"}]
          x-go-type: "*CommandExit"
        error:
          description: In lost and error.
          allOf: [{$ref: "#/components/schemas/Error"}]
          x-go-type: "*Error"
    Thread:
      type: object
      required: [name, commands, pending, createdAt, lastUsedAt]
      properties:
        name: {type: string}
        user: {type: string, description: Absent for the sandbox's own.}
        cwd: {type: string, description: Where its last command left it.}
        commands: {type: integer, format: int64, description: How many are in its
            history.}
        pending: {type: integer, description: The command that runs and those that
            wait.}
        createdAt: {type: string, format: date-time}
        lastUsedAt: {type: string, format: date-time}
    ThreadList:
      type: object
      required: [threads]
      properties:
        threads: {type: array, items: {$ref: "#/components/schemas/Thread"}}
    ThreadEntry:
      type: object
      required: [seq, commandId, command, key, startedAt, output]
      properties:
        seq: {type: integer, format: int64, description: Counts from 1.}
        commandId: {type: string}
        command: {type: string, description: The first 8 KiB.}
        key: {type: string, description: The id of the API key that ran it.}
        startedAt: {type: string, format: date-time}
        endedAt: {type: string, format: date-time, description: Absent until it is
            seen to end.}
        exitCode:
          type: integer
          description: Absent until it ends, and if it was lost with the sandbox's
            memory.
          x-go-type-skip-optional-pointer: false
        output: {type: string, description: The last 32 KiB of both streams. Only
            the newest 200 entries keep it.}
        truncated: {type: boolean, description: Some output is missing.}
    ThreadLog:
      type: object
      required: [entries]
      properties:
        entries: {type: array, items: {$ref: "#/components/schemas/ThreadEntry"}}
    UsageReport:
      type: object
      required: [by, since, until, groups, rows, total, cost]
      properties:
        by: {type: string}
        since: {type: string, format: date-time, description: No earlier than the
            oldest sandbox in the report.}
        until: {type: string, format: date-time}
        groups: {type: integer, description: How many rows there are without top.}
        rows: {type: array, items: {$ref: "#/components/schemas/UsageRow"}, description: "By
            date, or else by CPU time, most first."}
        total: {$ref: "#/components/schemas/UsageRow"}
        cost: {$ref: "#/components/schemas/CostComparison"}
        costProblem: {type: string, description: "Why there are no bills, if the server
            cannot read its rate cards."}
    UsageRow:
      type: object
      required: [key, sandboxes, cpuSeconds, busySeconds, dutyCycle, runningSeconds,
        pausedSeconds, hibernatedSeconds, expiredSeconds, wallSeconds, provisionedByteSeconds,
        residentByteSeconds, storedBytes, storedByteSeconds, storedAsleepByteSeconds,
        creations, wakes, wakeSeconds, sentBytes, receivedBytes]
      properties:
        key: {type: string, description: "A sandbox's id, a team, a date or a label's
            value, which is empty for sandboxes without the label."}
        sandbox:
          description: Only when grouped by sandbox.
          allOf: [{$ref: "#/components/schemas/UsageSandbox"}]
          x-go-type: "*UsageSandbox"
        sandboxes: {type: integer}
        cpuSeconds: {type: number, format: double, x-go-name: CPUSeconds, description: "Busy
            CPU time, without Torpor's saving and restoring."}
        busySeconds: {type: number, format: double, description: CPU time divided
            by each sandbox's CPUs.}
        dutyCycle: {type: number, format: double, description: "The share of their
            CPUs that the sandboxes used while running, from 0 to 1."}
        runningSeconds: {type: number, format: double}
        pausedSeconds: {type: number, format: double}
        hibernatedSeconds: {type: number, format: double}
        expiredSeconds: {type: number, format: double}
        wallSeconds: {type: number, format: double, description: The time in all four
            states.}
        provisionedByteSeconds: {type: number, format: double, description: The memory
            limit over the time running or paused.}
        residentByteSeconds: {type: number, format: double, description: The host
            memory really held over that time.}
        storedBytes: {type: integer, format: int64, description: Disks and memory
            images held now. Zero for a day.}
        storedByteSeconds: {type: number, format: double}
        storedAsleepByteSeconds: {type: number, format: double, description: The part
            of storedByteSeconds spent not running.}
        creations: {type: integer, format: int64}
        wakes: {type: integer, format: int64}
        wakeSeconds: {type: number, format: double, description: The time that all
            those wakes took.}
        sentBytes: {type: integer, format: int64, description: On outbound connections.}
        receivedBytes: {type: integer, format: int64}
        costs:
          type: object
          description: US dollars under each rate card, by its name. The rows add
            up to its bill.
          additionalProperties: {type: number, format: double}
          x-go-type: map[string]float64
    UsageSandbox:
      type: object
      required: [team, state, cpus, memoryBytes]
      properties:
        name: {type: string}
        team: {type: string}
        state: {type: string, description: "running, paused, hibernated, expired or
            deleted."}
        labels: {$ref: "#/components/schemas/Strings"}
        cpus: {type: integer, x-go-name: CPUs}
        memoryBytes: {type: integer, format: int64}
    CostComparison:
      type: object
      description: Prices in US dollars under each of the server's rate cards.
      x-go-type: cost.Comparison
      x-go-type-import: {path: torpor/internal/meter/cost}
      required: [bills, breakEvens]
      properties:
        bills:
          type: array
          description: One for each rate card. Empty if the server cannot read its
            cards.
          items:
            type: object
            required: [card, title, source, dated, total, busy, idle, storage, creations,
              neverAsleep]
            properties:
              card: {type: string}
              title: {type: string}
              source: {type: string}
              dated: {type: string}
              total: {type: number, description: "The sum of busy, idle, storage and
                  creations."}
              busy: {type: number}
              idle: {type: number, description: For CPUs and memory that were awake
                  with nothing to do.}
              storage: {type: number}
              creations: {type: number}
              neverAsleep: {type: number, description: What the total would be had
                  the sandboxes never slept.}
        breakEvens:
          type: array
          description: The duty cycles at which two cards charge the same.
          items:
            type: object
            required: [dutyCycle, cheaperBelow, cheaperAbove]
            properties:
              dutyCycle: {type: number}
              cheaperBelow: {type: string}
              cheaperAbove: {type: string}
    StateTotal:
      type: object
      required: [state, sandboxes, cpus, memoryBytes, storedBytes]
      properties:
        state: {type: string}
        sandboxes: {type: integer, format: int64}
        cpus: {type: integer, format: int64, x-go-name: CPUs}
        memoryBytes: {type: integer, format: int64, description: The sum of their
            memory limits.}
        storedBytes: {type: integer, format: int64}
    StateTotalList:
      type: object
      required: [states]
      properties:
        states: {type: array, items: {$ref: "#/components/schemas/StateTotal"}}
    Timeline:
      type: object
      required: [since, until, stepSeconds, points, states]
      properties:
        since: {type: string, format: date-time}
        until: {type: string, format: date-time}
        stepSeconds: {type: number, format: double}
        points: {type: array, items: {$ref: "#/components/schemas/TimelinePoint"},
          description: One for each step in which it was running or paused.}
        states: {type: array, items: {$ref: "#/components/schemas/TimelineState"},
          description: Those since its 1000th last event.}
    TimelinePoint:
      type: object
      required: [time, cpuPercent, memoryBytes, diskBytes]
      properties:
        time: {type: string, format: date-time, description: When the step begins.}
        cpuPercent: {type: number, format: double, x-go-name: CPUPercent, description: 100
            when all of its CPUs are busy.}
        memoryBytes: {type: integer, format: int64}
        diskBytes: {type: integer, format: int64}
    TimelineState:
      type: object
      required: [state, since, until]
      properties:
        state: {type: string}
        since: {type: string, format: date-time}
        until: {type: string, format: date-time}
    VolumeRequest:
      type: object
      required: [name]
      properties:
        name: {type: string}
        team: {type: string, description: The default is the caller's.}
        sizeBytes: {type: integer, format: int64, description: "The limit on its files,
            10 GiB by default. With s3, on those that have yet to be uploaded."}
        s3: {type: string, description: "s3://BUCKET/PREFIX, with ?endpoint=URL&region=REGION
            if needed, and access=read for a bucket that is only read. Without it
            the volume is local."}
    Volume:
      type: object
      required: [id, name, team, sizeBytes, storedBytes, sandboxes, createdAt]
      properties:
        id: {type: string}
        name: {type: string}
        team: {type: string}
        sizeBytes: {type: integer, format: int64}
        storedBytes: {type: integer, format: int64, description: The room that it
            takes on the server.}
        s3: {type: string}
        problem: {type: string, description: "Why a file has not reached the bucket.
            In a cluster, that of the worker which answers."}
        sandboxes: {type: array, items: {type: string}, description: "The ids of the
            sandboxes that mount it, in any state."}
        createdAt: {type: string, format: date-time}
    VolumeList:
      type: object
      required: [volumes]
      properties:
        volumes: {type: array, items: {$ref: "#/components/schemas/Volume"}}
    WebhookRequest:
      type: object
      required: [url]
      properties:
        url: {type: string}
        events: {type: array, items: {type: string}, description: The types of event
            to send. The default is all.}
    Webhook:
      type: object
      required: [id, team, url, events, createdAt, delivered, dropped, failures]
      properties:
        id: {type: string}
        team: {type: string}
        url: {type: string}
        events: {type: array, items: {type: string}, description: Empty if every type
            is sent.}
        createdAt: {type: string, format: date-time}
        delivered: {type: integer, format: int64}
        dropped: {type: integer, format: int64, description: Events that were given
            up after a day of failures.}
        failures: {type: integer, description: Failed attempts since the last success.}
        lastError: {type: string}
        retryAt: {type: string, format: date-time}
        secret: {type: string, description: Signs each request. Only in the answer
            to createWebhook.}
    WebhookList:
      type: object
      required: [webhooks]
      properties:
        webhooks: {type: array, items: {$ref: "#/components/schemas/Webhook"}}
    WorkerList:
      type: object
      required: [workers]
      properties:
        workers: {type: array, items: {$ref: "#/components/schemas/Worker"}}
    Worker:
      type: object
      description: Its figures are as of the last renewal of its lease.
      required: [id, name, pool, state, version, joinedAt, sandboxes, cpus, busyCpus,
        memoryBytes, freeBytes, load]
      properties:
        id: {type: string, description: "Names its data directory, which a later pod
            may inherit."}
        name: {type: string}
        pool: {type: string}
        region: {type: string}
        state: {type: string, description: "starting, ready, draining, stopped, or
            lost if its lease has run out."}
        version: {type: string}
        joinedAt: {type: string, format: date-time}
        sandboxes: {type: integer, description: Those that are running or paused.}
        maxSandboxes: {type: integer}
        cpus: {type: number, format: double}
        busyCpus: {type: number, format: double}
        memoryBytes: {type: integer, format: int64}
        freeBytes: {type: integer, format: int64}
        load: {type: number, format: double, description: "From 0 to 1: the largest
            share in use of its memory, CPUs and maxSandboxes."}
