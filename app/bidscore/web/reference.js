"use strict";
// Starts Swagger UI on the page at /docs. Without a validator, it asks no other host for anything.

SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", validatorUrl: null, deepLinking: true });
