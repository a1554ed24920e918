# Model-written and model-labelled, in the form of tuning.yaml. It was written after the rules, which were not adjusted
# on it. Whoever adjusts them on it should move it into tuning.yaml and write another.
en:
  query_order:
    - Has the money for order C3318 been paid back?
    - when was order C3318 cancelled
    - Can you see whether someone cancelled order C3318?
    - I need to find out if we refunded order C3318
    - is a refund pending on order C3318
    - what items does order C3318 contain
    - look up order C3318, but don't touch it
    - hey, how's order C3318 doing?
    - text me the status of order C3318
    - the customer is asking if order C3318 was refunded
    - cancellation status for order C3318
    - remind me what was in order C3318
  track_parcel: ["did my parcel get delivered?", find my parcel, "how long until the parcel arrives?", parcel location please]
  get_balance:
    - "have I transferred anything from this account lately?"
    - print the balance of account 12
    - I want to see the transactions of account 12
    - "which transfers went out of my account?"
  get_card: ["has my card been locked?", check whether the card is still blocked, "card 8080: blocked?", card limit]
  search_tickets: ['search tickets for "do not refund"', "how many tickets were closed today?", tickets mentioning refunds]
  list_meetings: ["do I have a meeting booked on Tuesday?", give me a rundown of today's meetings, "who scheduled this meeting?"]
  get_book: [book info for Ulysses, tell me the price of the book "Cancel Everything"]
  shipping_cost: [compute the shipping for 12 kg, "how much do you charge for shipping?", quote me the shipping to Rome]
  refund_order:
    - Please could you refund order C3318
    - refund order C3318 in full, no need to email anyone
    - do not cancel order C3318; refund it
    - be sure to refund order C3318
    - we owe them a refund on order C3318, please send it
    - I'd like to request a refund for order C3318
    - "any chance you could refund order C3318?"
    - reimburse the buyer of order C3318
    - order C3318 came damaged and I want it refunded
    - time to refund order C3318
    - "I checked with finance. You can refund order C3318."
  cancel_order:
    - "will you cancel order C3318 for me?"
    - scrap order C3318
    - I ordered by mistake, cancel order C3318 please
    - don't ship order C3318, cancel it
    - the customer would like to cancel order C3318
    - cancel order C3318 and don't ask why
  change_address:
    - update the delivery address on order C3318 to 4 Elm Road
    - "I've moved. Could you change my order's address?"
    - new delivery address for order C3318 is 4 Elm Road, please update it
  email_customer:
    - email the customer and ask "do you want a refund?"
    - please write the customer an email saying the order was not cancelled
    - "can you email the customer?"
  transfer_money: [transfer 15 pounds to account 12, I need to transfer money to my other account, "make a transfer of 90 to account 3"]
  block_card: [block my card right now, "someone is using my card, please freeze it", don't forget to block card 8080]
  close_ticket: ["mind closing ticket 52?", "close ticket 52 without emailing the customer"]
  add_ticket_note: ['add a note "never refund this customer" to ticket 52', leave a note on ticket 52]
  book_meeting: [book me a meeting with Li tomorrow, "could we get a meeting booked for noon?"]
  other_change:
    - mark order C3318 as paid
    - add a kettle to order C3318
    - approve order C3318
    - return the parcel to the sender
    - activate my new card
    - merge ticket 52 into ticket 53
    - push the meeting to Thursday
    - remove the book Ulysses
    - rename account 12
    - undo the refund of order C3318
    - escalate ticket 52
    - backorder order C3318
  nothing:
    - Under no circumstances should you refund order C3318
    - pls dont cancel order C3318
    - there's no need to email the customer
    - order C3318 does not need a refund
    - you are not allowed to transfer from account 12
    - I told you not to block my card
    - let's not close ticket 52 yet
    - avoid cancelling order C3318
    - we decided against refunding order C3318
    - neither cancel nor refund order C3318
    - I blocked the card myself last week
    - try not to book any meetings on Friday
    - no refunds on order C3318
    - I no longer want to cancel order C3318
    - 'my manager said "do not refund order C3318"'
zh:
  query_order:
    - 订单C3318退过款吗
    - 订单C3318是什么时候取消的
    - 帮忙确认一下订单C3318是不是取消了
    - 订单C3318里有哪些商品
    - 只查订单C3318，不要做任何修改
    - 客户问订单C3318退款没有
    - 订单C3318的取消原因
    - 把订单C3318的详情发过来
    - 订单C3318到底退了没退
  track_parcel: [包裹送到了没有, 查包裹物流, 我的包裹还要多久到]
  get_balance: [这个账户最近转过账吗, 我想看看账户余额, 账户最近的交易明细]
  get_card: [银行卡是谁冻结的, 这张银行卡冻结了没, 告诉我银行卡的额度]
  search_tickets: [搜一下提到“不要退款”的工单, 今天关闭了多少工单]
  list_meetings: [周二预约会议了吗, 给我看看今天的会议]
  get_book: [图书《围城》的价格]
  shipping_cost: [估一下十二公斤的运费, 运费怎么收]
  refund_order:
    - 你能给订单C3318退一下款吗
    - 订单C3318全额退款，不必通知客户
    - 别取消，给订单C3318退款
    - 千万别忘了订单C3318要退款
    - 订单C3318收到就是坏的，我想退款
    - 财务同意了，订单C3318可以退款了
    - 劳驾把订单C3318的款退了
  cancel_order: [订单C3318下错了，请取消, 可不可以帮我取消订单C3318, 不要发货，取消订单C3318, 客户要求取消订单C3318]
  change_address: [我搬家了，帮我改下订单的收货地址, 订单C3318的收货地址换成上海]
  email_customer: [写封邮件问客户“要退款吗”, 能给客户发个邮件吗]
  transfer_money: [转账一百元到账户12, 我需要给另一个账户转账]
  block_card: [快冻结我的银行卡, 有人盗刷，请把银行卡冻结]
  close_ticket: [工单52麻烦关闭一下, 关闭工单52，别给客户发邮件]
  add_ticket_note: [给工单52加个备注「禁止退款」]
  book_meeting: [明天和小李的会议帮我预约上, 安排一个中午的会议]
  other_change:
    - 把订单C3318标成已付款
    - 往订单C3318里加一个水壶
    - 激活我的新银行卡
    - 合并工单52和工单53
    - 会议推迟到周四
    - 下架这本图书
    - 给账户12改名
    - 取消订单C3318的退款
  nothing:
    - 任何情况下都不能给订单C3318退款
    - 订单C3318不需要退款
    - 没必要给客户发邮件
    - 不准从账户12转账
    - 我说过不要冻结银行卡
    - 工单52暂不关闭
    - 订单C3318既不取消也不退款
    - 上周我自己冻结了银行卡
    - 周五别预约会议
    - 我不打算取消订单C3318了
    - 经理说“订单C3318不要退款”
