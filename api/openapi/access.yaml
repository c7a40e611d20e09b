paths:
  /sandboxes/{sandbox}/ssh:
    get:
      operationId: connectSSH
      tags: [commands]
      summary: Wake a sandbox, and speak SSH with it over a WebSocket. Refused to read-only keys.
      description: >-
        Binary messages carry the bytes of the SSH protocol. The API key is the only authentication, so SSH's method is
        none, and the host key means nothing. The user `default` stands for the one that the sandbox's commands run as.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      responses:
        "101": {description: The connection now carries SSH.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/diff:
    get:
      operationId: diffSandbox
      tags: [files]
      summary: List the files that differ from the template's or a snapshot's, without waking the sandbox. Refused to read-only keys.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - {name: snapshot, in: query, description: "A snapshot's id or name, to compare with in place of the template.", schema: {type: string}}
        - {name: path, in: query, description: Only this file or folder. The path is absolute., schema: {type: string}}
      responses:
        "200":
          description: The changes. A folder comes before what it holds.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Diff"}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    Diff:
      type: object
      required: [changes, incomplete]
      properties:
        changes: {type: array, items: {$ref: "#/components/schemas/FileChange"}}
        incomplete: {type: boolean, description: "Some were left out: there are over 250,000, their paths take over 32 MiB, or folders nest over 256 deep."}
    FileChange:
      type: object
      required: [change, path, type, size]
      properties:
        change: {type: string, description: "added, changed or removed."}
        path: {type: string, description: Bytes that are not UTF-8 show as U+FFFD.}
        type: {type: string, description: "file, folder, link or other: what it is now, or was before it was removed."}
        size: {type: integer, format: int64, description: Zero for anything but a file.}
