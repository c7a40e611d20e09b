paths:
  /sandboxes/{sandbox}/exec:
    post:
      operationId: exec
      tags: [commands]
      summary: Run a command to its end and return its output as text.
      description: The command may not ask for background, stdin or a terminal. If the caller leaves, it runs on.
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
      summary: List the commands that are running. It wakes the sandbox, and is refused to read-only keys.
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
      summary: Stream the output of a command that is running or has ended. Refused to read-only keys.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/CommandRef"
        - {name: offset, in: query, description: "The offset of the last event seen, to go on from there. The default is the beginning.", schema: {type: integer, format: int64}}
      responses:
        "200": {$ref: "#/components/responses/CommandStream"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/commands/{command}/input:
    post:
      operationId: sendInput
      tags: [commands]
      summary: Write to a command's standard input or terminal. Wait for the answer before sending more.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/CommandRef"
        - {name: close, in: query, description: Close standard input afterwards., schema: {type: boolean}}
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
      summary: Send SIGHUP to a command that the caller is leaving, without waking the sandbox.
      description: A sandbox that sleeps gets the signal when it next wakes.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/CommandRef"
        - {name: boots, in: query, description: "That of the start event. After a rollback or a reboot since, nothing is sent.", schema: {type: integer}}
      responses:
        "204": {description: "It will be sent, if the command still runs."}
        default: {$ref: "#/components/responses/Failure"}
components:
  parameters:
    CommandRef:
      name: command
      in: path
      required: true
      description: A command's id or pid.
      schema: {type: string}
  responses:
    CommandStream:
      description: >-
        One event a line: start, then output, then exit or error. The stream goes on across the sandbox's sleep.
        An empty line is sent every 15 seconds.
      content:
        application/x-ndjson:
          schema: {$ref: "#/components/schemas/CommandEvent"}
  schemas:
    CommandRequest:
      type: object
      description: Give line or args. A terminal with neither gets a login shell.
      properties:
        line: {type: string, description: A shell line.}
        args: {type: array, items: {type: string}, description: "A program and its arguments, run with no shell."}
        user: {type: string}
        cwd: {type: string}
        env: {$ref: "#/components/schemas/Strings"}
        timeout: {$ref: "#/components/schemas/Duration"}
        thread: {type: string, description: "Run in this thread, which is made if it is new, once its earlier commands have ended."}
        stdin: {type: boolean, description: Keep standard input open for sendInput. Otherwise it is empty.}
        terminal:
          allOf: [{$ref: "#/components/schemas/TerminalSize"}]
          x-go-type: "*TerminalSize"
        background: {type: boolean, description: End the stream after the start event.}
        hangUp: {type: boolean, description: "Send SIGHUP if the caller leaves first, as the hang-up route does. Otherwise the command runs on."}
    TerminalSize:
      type: object
      required: [cols, rows]
      properties:
        cols: {type: integer, x-go-type: uint16}
        rows: {type: integer, x-go-type: uint16}
    SignalRequest:
      type: object
      properties:
        signal: {type: string, description: "A name such as INT or SIGKILL, or a number. The default is TERM."}
    CommandEvent:
      type: object
      required: [type, offset]
      properties:
        type:
          type: string
          description: A terminal's output is stdout. A gap stands for output that was dropped because nobody read it in time.
          enum: [start, stdout, stderr, gap, exit, error]
        offset: {type: integer, format: int64, description: "How many bytes of output, of both streams, lie before the next event."}
        id: {type: string, description: "In start. Unlike a pid, it is never used again."}
        pid: {type: integer, x-go-name: PID, description: In start.}
        terminal: {type: boolean, description: In start.}
        boots: {type: integer, description: "In start. The sandbox's count of boots and rollbacks."}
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
        code: {type: integer, description: "As a shell gives it: 128 plus the signal, if one ended the command."}
        signal: {type: string}
        timedOut: {type: boolean}
        outOfMemory: {type: boolean}
    ExecResult:
      type: object
      required: [exit, stdout, stderr]
      properties:
        exit: {$ref: "#/components/schemas/CommandExit"}
        stdout: {type: string, description: The last 1 MiB. Bytes that are not UTF-8 are replaced.}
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
