paths:
  /sandboxes/{sandbox}/files:
    parameters:
      - $ref: "#/components/parameters/SandboxRef"
      - $ref: "#/components/parameters/GuestPath"
      - $ref: "#/components/parameters/GuestUser"
    get:
      operationId: readFile
      tags: [files]
      summary: Download a file. Like every route of files, it wakes the sandbox and is refused to read-only keys.
      parameters:
        - {name: offset, in: query, description: Start at this byte., schema: {type: integer, format: int64}}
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
      summary: Upload a file and make its parents. An upload that is cut short leaves the old file.
      parameters:
        - {name: mode, in: query, description: "Permissions in octal. By default a file keeps its own, and a new one gets 644.", schema: {type: string}}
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
      description: The sandbox writes the stream, so unpack it with care. A failure midway cuts the connection.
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
      summary: Unpack a tar stream into a folder, which is made if it is missing. The sandbox needs tar.
      requestBody:
        content:
          application/x-tar:
            schema: {type: string, format: binary}
      responses:
        "204": {description: It was unpacked.}
        default: {$ref: "#/components/responses/Failure"}
components:
  parameters:
    GuestPath:
      name: path
      in: query
      required: true
      description: A relative path is taken from the user's home.
      schema: {type: string}
    GuestUser:
      name: user
      in: query
      description: Whose home that is, and who owns what is written. The default is the sandbox's user.
      schema: {type: string}
  responses:
    OneFile:
      description: The file.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/GuestFile"}
  schemas:
    GuestFile:
      type: object
      required: [name, path, type, size, mode, owner, group]
      properties:
        name: {type: string}
        path: {type: string}
        type: {type: string, enum: [file, folder, other], description: A link has the type of its target.}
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
