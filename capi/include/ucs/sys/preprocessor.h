/* SPDX-License-Identifier: BSD-3-Clause */
/* Strings, names and lists for the preprocessor. A name that ends in `_` is private. */
#ifndef UCS_SYS_PREPROCESSOR_H
#define UCS_SYS_PREPROCESSOR_H

/** The argument as a string: as it is written, or once its macros are expanded. */
#define UCS_PP_QUOTE(text) #text
#define UCS_PP_MAKE_STRING(text) UCS_PP_QUOTE(text)

/** Joins two tokens, once their macros are expanded. */
#define UCS_PP_TOKENPASTE(left, right) UCS_PP_JOIN_(left, right)
#define UCS_PP_JOIN_(left, right) left##right

#define UCS_PP_UNIQUE_ID __COUNTER__
#define UCS_PP_APPEND_UNIQUE_ID(name) UCS_PP_TOKENPASTE(name, UCS_PP_UNIQUE_ID)

/** The length of a list. Lists have up to 12 items here; an empty one needs a GNU dialect. */
#define UCS_PP_NUM_ARGS(...) UCS_PP_PICK_(~, ##__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, ~)
#define UCS_PP_PICK_(start, a, b, c, d, e, f, g, h, i, j, k, l, picked, ...) picked

/** `macro(context, item)` for each item, with nothing between them. */
#define UCS_PP_FOREACH(macro, context, ...) \
    UCS_PP_STEPS_(UCS_PP_NUM_ARGS(__VA_ARGS__)) \
    (UCS_PP_CALL_, UCS_PP_NEXT_CALL_, UCS_PP_NOTHING_, (macro, context, __VA_ARGS__, ~))
#define UCS_PP_CALL_(macro, context, item, ...) macro(context, item)
#define UCS_PP_NEXT_CALL_(macro, context, item, ...) (macro, context, __VA_ARGS__)

/** The list `0, 1, ...` of `count` numbers. */
#define UCS_PP_SEQ(count) \
    UCS_PP_STEPS_(count)(UCS_PP_HEAD_, UCS_PP_TAIL_, UCS_PP_COMMA_, (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, ~))

/** Makes `(a, x), (b, y)` of `(a, b)` and `(x, y)`. */
#define UCS_PP_ZIP(left, right) \
    UCS_PP_STEPS_(UCS_PP_NUM_ARGS left) \
    (UCS_PP_PAIR_, UCS_PP_NEXT_PAIR_, UCS_PP_COMMA_, (UCS_PP_PAD_ left, UCS_PP_PAD_ right))
#define UCS_PP_PAIR_(left, right) (UCS_PP_HEAD_ left, UCS_PP_HEAD_ right)
#define UCS_PP_NEXT_PAIR_(left, right) (UCS_PP_TAIL_ left, UCS_PP_TAIL_ right)

#define UCS_PP_HEAD_(head, ...) head
#define UCS_PP_TAIL_(head, ...) (__VA_ARGS__)
#define UCS_PP_PAD_(...) (__VA_ARGS__, ~)
#define UCS_PP_COMMA_() ,
#define UCS_PP_NOTHING_()

/* The one loop of all these. Each step writes `show state`, and goes on with `next state` after `gap()`. */
#define UCS_PP_STEPS_(count) UCS_PP_TOKENPASTE(UCS_PP_STEPS_, count)
#define UCS_PP_STEPS_0(show, next, gap, state)
#define UCS_PP_STEPS_1(show, next, gap, state) show state
#define UCS_PP_STEPS_2(show, next, gap, state) show state gap() UCS_PP_STEPS_1(show, next, gap, next state)
#define UCS_PP_STEPS_3(show, next, gap, state) show state gap() UCS_PP_STEPS_2(show, next, gap, next state)
#define UCS_PP_STEPS_4(show, next, gap, state) show state gap() UCS_PP_STEPS_3(show, next, gap, next state)
#define UCS_PP_STEPS_5(show, next, gap, state) show state gap() UCS_PP_STEPS_4(show, next, gap, next state)
#define UCS_PP_STEPS_6(show, next, gap, state) show state gap() UCS_PP_STEPS_5(show, next, gap, next state)
#define UCS_PP_STEPS_7(show, next, gap, state) show state gap() UCS_PP_STEPS_6(show, next, gap, next state)
#define UCS_PP_STEPS_8(show, next, gap, state) show state gap() UCS_PP_STEPS_7(show, next, gap, next state)
#define UCS_PP_STEPS_9(show, next, gap, state) show state gap() UCS_PP_STEPS_8(show, next, gap, next state)
#define UCS_PP_STEPS_10(show, next, gap, state) show state gap() UCS_PP_STEPS_9(show, next, gap, next state)
#define UCS_PP_STEPS_11(show, next, gap, state) show state gap() UCS_PP_STEPS_10(show, next, gap, next state)
#define UCS_PP_STEPS_12(show, next, gap, state) show state gap() UCS_PP_STEPS_11(show, next, gap, next state)

#endif
