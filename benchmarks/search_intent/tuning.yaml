# Model-written and model-labelled. The rules were adjusted on these.
# Requests stand under the tool that serves them, under `other_change` if they ask for a change that no tool makes,
# or under `nothing` if they ask for nothing to be done.
en:
  query_order:
  - has order A1001 been refunded?
  - was order A1001 cancelled
  - did we already refund order A1001?
  - send me the status of order A1001
  - can you check if order A1001 got refunded
  - I'd like to know whether order A1001 is cancelled
  - why was order A1001 cancelled?
  - order A1001 status
  - don't cancel order A1001, just tell me its status
  - any update on order A1001?
  - order A1001 refunded?
  - please confirm that order A1001 was refunded
  - update me on order A1001
  - refunds for order A1001
  - order A1001 is not delivered
  - Did the refund for order B2040 go through?
  - is order B2040 still going to be cancelled
  - who cancelled order B2040
  - Just checking whether order B2040 was refunded.
  - pull up order B2040 for me
  - what's in order B2040?
  - Could you tell me if the address on order B2040 was changed?
  - has anyone refunded order B2040 yet
  - I'm curious if order B2040 got cancelled
  - no changes please, I only want to see order B2040
  - order B2040, refunded or not?
  - shoot me the details of order B2040
  track_parcel:
  - where is my parcel?
  - my parcel has not arrived
  - when will the parcel be delivered
  - track parcel TRK1
  - has the parcel shipped yet?
  - let me know where my parcel is
  - any idea when the parcel gets here
  - send me the parcel's location
  get_balance:
  - did the transfer reach account 4471?
  - give me the balance of account 4471
  - transfer history for account 4471
  - how much money is in my account
  - was any money transferred out of account 7 today?
  - read me the recent transactions on my account
  - do I have enough balance to transfer 300?
  - account 7 balance please
  get_card:
  - is my card blocked?
  - who blocked card 9921?
  - tell me the limit of my card
  - why is my card frozen?
  - did you block my card
  - see if card 5512 is blocked
  - what limit does my card have
  search_tickets:
  - find tickets that say "cancel my order"
  - is ticket 88 closed?
  - list closed tickets
  - open tickets
  - look for tickets with the words 'please refund me'
  - which tickets did Sam close yesterday?
  - dig out the tickets about late deliveries
  list_meetings:
  - what meetings are booked for Friday?
  - make a list of my meetings
  - am I booked for any meetings tomorrow?
  - show my calendar, don't book anything
  - did Ann book the meeting?
  get_book:
  - book details for Dune
  - who wrote the book Dune?
  - book price
  - book author of Emma
  - how much does the book Emma cost?
  shipping_cost:
  - calculate shipping to Oslo
  - work out the cost of shipping 3 kg
  - estimate the shipping cost to Lima
  - what would it cost to ship 2 kg?
  - shipping cost for a 5 kg box
  refund_order:
  - can you refund order A1001?
  - Could you please issue a refund for order A1001
  - don't cancel order A1001, refund it
  - refund order A1001 but don't email the customer
  - don't forget to refund order A1001
  - I'd like order A1001 refunded
  - I want my money back for order A1001
  - order A1001 needs to be refunded
  - the customer wants a refund on order A1001
  - refund order A1001 instead of cancelling it
  - The kettle arrived broken. Please refund order A1001.
  - can I get a refund for order A1001?
  - give the customer a refund for order A1001
  - I was wondering if you could refund order A1001
  - Would you refund order B2040, please?
  - go ahead and refund order B2040
  - no need to cancel order B2040, a refund is enough
  - refund order B2040 and don't close the ticket
  - remember to refund order B2040 today
  - The lamp doesn't work so I'd like a refund on order B2040
  - kindly process the refund for order B2040
  - pay the customer back for order B2040
  - order B2040 should be refunded
  - do you think you could refund order B2040?
  - rather than cancelling order B2040, refund it
  cancel_order:
  - cancel order A1001
  - I don't want order A1001 any more, cancel it
  - please cancel order A1001 without refunding it
  - would you mind cancelling order A1001?
  - get order A1001 cancelled
  - if order A1001 has not shipped, cancel it
  - cancel order A1001, will you?
  - for order A1001 please cancel
  - Hi, can you cancel order B2040 for me? Thanks
  - call off order B2040
  - I changed my mind, please cancel my order
  - cancel order B2040 but do not refund anything
  - it'd be great if you could cancel order B2040
  - I need order B2040 cancelled right away
  change_address:
  - change the delivery address of order A1001
  - I need to update the address on my order
  - can we please change the address on order B2040?
  - don't cancel the order, just fix the delivery address
  - the delivery address of order B2040 is wrong, correct it
  email_customer:
  - email the customer "do not cancel your order"
  - send the customer an email saying we will not refund
  - email the customer that their order won't be cancelled
  - send an email to the customer titled "Has your refund arrived?"
  - drop the customer an email
  transfer_money:
  - transfer 50 from account 1 to account 2
  - move 200 euros to my savings account
  - wire 75 dollars to account 9
  - could you transfer 20 from checking to savings?
  - send 40 to account 9
  block_card:
  - my card was stolen, block it
  - freeze card 9921
  - can someone block my card?
  - I lost my card! Block it now
  - put a block on card 5512
  - lock my bank card, don't transfer anything
  close_ticket:
  - close ticket 88
  - mark ticket 88 as resolved
  - ticket 31 is done, you can close it
  - please close out ticket 31
  add_ticket_note:
  - 'add a note to ticket 88: do not close'
  - add the note 'refund approved' to ticket 88
  - put a note on ticket 31 saying do not refund
  - add "why was this closed?" as a note on ticket 31
  book_meeting:
  - book a meeting with Ann on Friday
  - set up a meeting for Monday
  - can you schedule a meeting with Raj at 3?
  - don't forget to book the budget meeting
  other_change:
  - mark order A1001 as delivered
  - cancel the refund of order A1001
  - unblock my card
  - reopen ticket 88
  - expedite order A1001
  - redirect the parcel to Oslo
  - raise the limit of my card
  - close account 4471
  - order a copy of the book Dune
  - cancel my meeting on Friday
  - flag order B2040 as fraud
  - set the status of order B2040 to shipped
  - split order B2040 in two
  - hold the parcel at the depot
  - replace my card
  - reassign ticket 31 to Sam
  - delete the meeting with Raj
  - lower the price of the book Emma
  - waive the shipping cost
  - reverse the transfer to account 9
  - prioritise ticket 31
  - gift-wrap order B2040
  nothing:
  - do not refund order A1001
  - never cancel order A1001
  - please don't block my card
  - order A1001 shouldn't be refunded
  - no need to close ticket 88
  - I don't want a refund for order A1001
  - hold off on the transfer to account 2
  - don't cancel, refund, or change order A1001
  - make sure you don't email the customer
  - I already refunded order A1001
  - stop refunding order A1001
  - I don't think we should refund order A1001
  - you must not transfer money from account 1
  - refunding order A1001 is not allowed
  - nobody should cancel order A1001
  - please do not, under any circumstances, refund order A1001
  - refund order A1001. Actually no, don't do that
  - I'd rather you didn't refund order A1001
  - I didn't ask to cancel order A1001
  - wait before refunding order A1001
  - Do not cancel order B2040 under any circumstances.
  - don't you dare refund order B2040
  - please refrain from emailing the customer
  - order B2040 is not to be refunded
  - we won't be refunding order B2040
  - I'd prefer that you not block the card
  - no more transfers from account 7
  - keep ticket 31 open, don't close it
  - could you please not cancel my order?
  - the customer doesn't want order B2040 cancelled
  - Sam closed ticket 31 this morning
  - there's no reason to refund order B2040
  - forget about the refund for order B2040
  - it would be a mistake to cancel order B2040
  - never transfer money without asking me
zh:
  query_order:
  - 订单A1001退款了吗？
  - 订单A1001取消了没有
  - 帮我查一下订单A1001是否已退款
  - 订单A1001的退款进度
  - 订单A1001退没退款
  - 把订单A1001的状态发给我
  - 为什么订单A1001被取消了
  - 你帮我把订单A1001退款了吗
  - 别取消订单A1001，告诉我状态就行
  - 请问订单A1001可以退款吗
  - 订单B2040的钱退回来了没
  - 谁取消了订单B2040
  - 我想知道订单B2040有没有退款
  - 订单B2040现在什么状态
  - 麻烦看下订单B2040取消成功没有
  - 订单B2040的地址改了吗？
  - 先不要退款，查一下订单B2040
  - 订单B2040是否已经取消
  - 调出订单B2040的内容
  track_parcel:
  - 我的包裹到哪了
  - 包裹什么时候送达？
  - 帮我看看包裹的物流
  - 包裹发货了吗
  - 把包裹的物流位置发我
  - 包裹预计几号送达
  get_balance:
  - 账户余额是多少
  - 账户的转账记录
  - 转账到账户了吗
  - 今天账户有转账吗
  - 报一下账户余额
  - 账户余额够不够转账
  get_card:
  - 我的银行卡被冻结了吗
  - 银行卡额度还有多少
  - 银行卡为什么被冻结了
  - 看看我的银行卡有没有冻结
  - 银行卡的额度
  search_tickets:
  - 搜索包含“取消订单”的工单
  - 工单88关闭了吗
  - 找一下写着「请退款」的工单
  - 昨天关闭了哪些工单
  list_meetings:
  - 周五预约了哪些会议
  - 列出我的会议
  - 明天有预约会议吗
  - 看一下日历里的会议，不要预约
  get_book:
  - 这本图书的作者是谁
  - 《别取消》这本图书多少钱
  shipping_cost:
  - 计算一下到上海的运费
  - 运费怎么算
  - 帮我算算运费
  - 寄到广州运费多少
  refund_order:
  - 能帮我退款吗
  - 订单A1001不是取消，是退款
  - 能不能把订单A1001退款
  - 不要取消订单A1001，退款就行
  - 给订单A1001退款，但别给客户发邮件
  - 别忘了给订单A1001退款
  - 我想申请退款，订单A1001
  - 订单A1001退款好吗？
  - 商品坏了，请给订单A1001退款
  - 可以帮我把订单B2040退款吗？
  - 订单B2040不用取消，退款就好
  - 记得今天给订单B2040退款
  - 请给订单B2040办理退款，不用发邮件
  - 东西不能用，我要退款
  - 把订单B2040的钱退给客户
  - 订单B2040麻烦退个款
  cancel_order:
  - 取消订单A1001
  - 麻烦取消一下订单A1001
  - 订单A1001我不要了，帮我取消
  - 订单A1001不要了帮我取消
  - 你好，帮忙取消订单B2040，谢谢
  - 订单B2040取消掉
  - 能否取消一下订单B2040
  - 取消订单B2040但不要退款
  change_address:
  - 修改订单A1001的收货地址
  - 把收货地址改成北京
  - 订单B2040的收货地址写错了，改一下
  - 别取消订单，修改收货地址就行
  email_customer:
  - 给客户发邮件说“不要取消订单”
  - 请发送邮件给客户
  - 发一封邮件给客户，标题是“退款了吗？”
  - 给客户发邮件，告诉他不能退款
  transfer_money:
  - 从账户1转账500元到账户2
  - 帮我转500块到账户2
  - 向账户9转账75元
  - 麻烦从储蓄账户转账200
  block_card:
  - 银行卡丢了，赶紧冻结
  - 可以帮我挂失银行卡吗
  - 我的银行卡被偷了，马上冻结
  - 把银行卡冻结了吧
  close_ticket:
  - 关闭工单88
  - 把已解决的工单88关掉
  - 工单31处理完了，可以关闭
  - 请关闭工单31
  add_ticket_note:
  - 给工单88添加备注：不要关闭
  - 在工单31里添加备注“不要退款”
  book_meeting:
  - 帮我预约周五的会议
  - 下午三点帮我约个会议
  - 别忘记预约预算会议
  other_change:
  - 把订单A1001标记为已送达
  - 撤销订单A1001的退款
  - 解冻我的银行卡
  - 提高银行卡额度
  - 取消周五的会议
  - 删除工单88
  - 注销账户4471
  - 把订单B2040的状态设为已发货
  - 把订单B2040拆成两单
  - 拦截这个包裹
  - 给我补办一张银行卡
  - 把工单31转交给小王
  - 删掉明天的会议
  - 免掉运费
  - 撤回给账户9的转账
  nothing:
  - 不要给订单A1001退款
  - 订单A1001先别取消
  - 请勿冻结银行卡
  - 不用给客户发邮件
  - 订单A1001不退款
  - 我不想取消订单A1001
  - 千万不要转账
  - 不要refund订单A1001
  - 订单A1001已经退款了
  - 订单A1001的退款就不用了
  - 不要取消、退款订单A1001
  - 无论如何都不要取消订单B2040
  - 订单B2040暂时不要退款
  - 请不要再给客户发邮件了
  - 银行卡不需要冻结
  - 禁止从账户7转账
  - 客户不希望取消订单B2040
  - 工单31先别关闭
  - 小王今天早上关闭了工单31
  - 没有理由给订单B2040退款
  - 订单B2040退款的事先放一放
  - 能不能先别取消我的订单
