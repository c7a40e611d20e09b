paths:
  /sandboxes/{sandbox}/threads:
    get:
      operationId: listThreads
      tags: [threads]
      summary: List a sandbox's threads without waking it. A command that names a thread makes it.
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
      summary: Return the end of a thread's history without waking the sandbox. Refused to read-only keys.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - $ref: "#/components/parameters/ThreadName"
        - {name: before, in: query, description: Only entries with a lower seq., schema: {type: integer, format: int64}}
        - $ref: "#/components/parameters/Limit"
      responses:
        "200":
          description: The entries, oldest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ThreadLog"}
        default: {$ref: "#/components/responses/Failure"}
components:
  parameters:
    ThreadName: {name: thread, in: path, required: true, schema: {type: string}}
  schemas:
    Thread:
      type: object
      required: [name, commands, pending, createdAt, lastUsedAt]
      properties:
        name: {type: string}
        user: {type: string, description: Absent for the sandbox's own.}
        cwd: {type: string, description: Where its last command left it.}
        commands: {type: integer, format: int64, description: How many are in its history.}
        pending: {type: integer, description: The command that runs and those that wait.}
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
        endedAt: {type: string, format: date-time, description: Absent until it is seen to end.}
        exitCode:
          type: integer
          description: Absent until it ends, and if it was lost with the sandbox's memory.
          x-go-type-skip-optional-pointer: false
        output: {type: string, description: The last 32 KiB of both streams. Only the newest 200 entries keep it.}
        truncated: {type: boolean, description: Some output is missing.}
    ThreadLog:
      type: object
      required: [entries]
      properties:
        entries: {type: array, items: {$ref: "#/components/schemas/ThreadEntry"}}
