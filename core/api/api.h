/* The HTTP API: routes, credentials, and JSON in and out. docs/api.md is its manual. */
#pragma once

#include "http/http.h"

struct server;

struct api *api_create(struct server *server, struct error *error);
void api_handle(struct api *api, struct http_request *request);

/* The three steps of a stop, which take NULL: end what would wait long; close the handles, once
 * every request is answered; and free it, once the loop has ended. */
void api_stop(struct api *api);
void api_close(struct api *api);
void api_destroy(struct api *api);
