/* The requests that bring a member's pod in line with the wish for it. */
#pragma once

#include "allocators/kubernetes/member.h"

/* A member's chore: takes the next step, if there is one. It may free the member. */
void member_pursue(struct chore *chore);

/* For a style's launch(): the executor, if its launch is still wanted. */
const struct executor *member_confirm_launch(const struct member *member);

/* For a style's launch(): sends the create or patch that gives the member the pod `name`, releases
 * `body`, and sees to the outcome. */
void member_request_pod(struct member *member, enum kube_verb verb, const char *name, json_t *body);
