/* Growing a pod's memory in place. The engine has charged the growth already. A patch that the API
 * server accepts is only a request, so this follows the kubelet's verdict, and takes back a request
 * that cannot be met before it lets the engine have the room again. */
#pragma once

#include "allocators/kubernetes/member.h"

void resize_begin(struct member *member, const struct action *action);

/* Takes the next step, for a member that has a resize and a live pod. */
void resize_pursue(struct member *member);
