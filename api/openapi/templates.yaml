paths:
  /templates:
    get:
      operationId: listTemplates
      tags: [templates]
      summary: List the built-in templates and the team's own.
      parameters:
        - {name: limit, in: query, description: "How many of the team's to return, from 1 to 1000, which is the default.", schema: {type: integer}}
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page of the team's, by name. The first begins with the built-in templates.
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
      summary: Delete a template, or with NAME:TAG only that tag. Its sandboxes and snapshots are not affected.
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/Failure"}
  /templates/{template}/export:
    parameters:
      - $ref: "#/components/parameters/TemplateRef"
    get:
      operationId: exportTemplate
      tags: [templates]
      summary: Download the files and configuration of NAME or NAME:TAG, as an image of one layer. A read-only key is refused.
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
        - {name: offset, in: query, description: How many lines to skip., schema: {type: integer}}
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
components:
  parameters:
    TemplateRef: {name: template, in: path, required: true, description: A template's name or id., schema: {type: string}}
    TemplateBuildID: {name: build, in: path, required: true, description: A build's id., schema: {type: string}}
  schemas:
    Template:
      type: object
      required: [id, name, builtIn, public, ready, tags, builds, createdAt, updatedAt]
      properties:
        id: {type: string}
        name: {type: string}
        team: {type: string, description: Absent for a built-in template.}
        builtIn: {type: boolean}
        public: {type: boolean, description: Whether every team may start sandboxes from it.}
        ready: {type: boolean, description: Whether it has a finished build. A built-in template is built on first use.}
        tags:
          type: object
          description: The id of the build that each tag names. A bare name means the tag `default`.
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
        sizeBytes: {type: integer, format: int64, description: "All its files, also those that it shares with other templates."}
        resources: {$ref: "#/components/schemas/Resources"}
        user: {type: string}
        workdir: {type: string}
        start: {type: string}
        ready: {type: string}
        entrypoint: {type: array, items: {type: string}, description: The image's ENTRYPOINT.}
        cmd: {type: array, items: {type: string}, description: The image's CMD.}
        healthcheck: {type: array, items: {type: string}, description: The program and arguments of the image's HEALTHCHECK.}
        savedRunning: {type: boolean, description: Whether new sandboxes begin with its processes running.}
        createdAt: {type: string, format: date-time}
        finishedAt: {type: string, format: date-time}
    TemplateBuildRequest:
      type: object
      description: Give exactly one of from, imageUpload, dockerfile and fromSandbox.
      properties:
        from: {type: string, description: A template or an image in a registry.}
        imageUpload: {type: string, description: The id of an upload that holds an OCI layout or a `docker save` file.}
        dockerfile: {type: string, description: The text of a Dockerfile.}
        fromSandbox: {type: string, description: A sandbox whose files are taken as they are now.}
        contextUpload: {type: string, description: The id of the upload that the Dockerfile copies from. The server applies no .dockerignore.}
        buildArgs: {$ref: "#/components/schemas/Strings"}
        secrets:
          type: object
          description: The contents, by id, for `RUN --mount=type=secret`. They are used for one build and never stored.
          additionalProperties: {type: string, format: byte}
        target: {type: string, description: The stage to build. The default is the last.}
        noCache: {type: boolean}
        start: {type: string, description: A shell line that starts the template's processes.}
        ready: {type: string, description: A shell line that succeeds once they are ready to be saved.}
        startImage: {type: boolean, description: "Take start from the image's ENTRYPOINT and CMD, and the default of ready from its HEALTHCHECK."}
        readyTimeout: {$ref: "#/components/schemas/Duration"}
        resources: {$ref: "#/components/schemas/Resources"}
        tags: {type: array, items: {type: string}, description: Moved to the build if it succeeds. The default is `default`.}
        credentials: {type: array, items: {$ref: "#/components/schemas/RegistryCredential"}}
    RegistryCredential:
      type: object
      description: It is used for one build and never stored.
      required: [registry]
      properties:
        registry: {type: string, description: "A host with its port if it has one, such as ghcr.io."}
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
