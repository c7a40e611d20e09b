paths:
  /sandboxes/{sandbox}/commands/{command}/terminal:
    get:
      operationId: connectTerminal
      tags: [commands]
      summary: Carry a terminal's input and output over a WebSocket, without waking the sandbox. Refused to read-only keys.
      description: >-
        Each message is JSON text: a TerminalInput from the client, or a TerminalEvent from the server. The subprotocol is
        `torpor.terminal`. A browser, which cannot set headers, also offers `torpor.key.` followed by its API key, and must
        come from the server's own origin. Input wakes the sandbox. The command runs on when the socket closes.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/CommandRef"
        - {name: offset, in: query, description: "The offset of the last event seen, to go on from there. The default is the beginning.", schema: {type: integer, format: int64}}
        - {name: boots, in: query, description: "That of the command's start event. The default is the sandbox's present count.", schema: {type: integer}}
      responses:
        "101": {description: The connection now carries the terminal.}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    TerminalInput:
      type: object
      description: A message of up to 128 KiB.
      properties:
        data: {type: string, format: byte, description: Keys. Send no more until a written event names their id.}
        id:
          type: string
          description: >-
            With data: up to 64 letters and digits, never used for other data. Data that is sent again under its id, also
            on another socket, is written once.
        size:
          description: A sandbox that sleeps gets it with the next data.
          allOf: [{$ref: "#/components/schemas/TerminalSize"}]
          x-go-type: "*TerminalSize"
        shown: {type: integer, format: int64, description: The offset of the last event that the client has dealt with. Output waits while it is 128 KiB ahead of that.}
    TerminalEvent:
      type: object
      required: [type]
      properties:
        type:
          type: string
          description: >-
            start, once the sandbox is awake; output; gap; written; or alive, at once and every 5 seconds. The last is exit;
            lost, if the command is gone; or error, after which another socket may succeed.
        id: {type: string, description: "In start, the command's. In written, the input's."}
        offset: {type: integer, format: int64, description: "In output and gap, where the next event begins. In start, where the output that no client has had begins."}
        data: {type: string, format: byte, description: In output.}
        missed: {type: integer, format: int64, description: "In gap, in bytes."}
        exit:
          allOf: [{$ref: "#/components/schemas/CommandExit"}]
          x-go-type: "*CommandExit"
        error:
          description: In lost and error.
          allOf: [{$ref: "#/components/schemas/Error"}]
          x-go-type: "*Error"
